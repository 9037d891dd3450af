// Not built or run: it was written without a Mac, against MediaPipe's iOS headers and samples.
//
// Add `pod 'MediaPipeTasksVision'` to your Podfile, and a bundle's model.tflite to your app's
// target. Call it off the main thread:
//   let model = try PhotoModel()
//   let label = try model.classify(photo).first?.label ?? "not sure"
//   let objects = try model.detect(photo)  // If the model is a detector.
//
// MediaPipe sends usage and performance metrics to Google, though not the photos. Its terms make
// your app responsible for any consent that the law requires.

import MediaPipeTasksVision
import UIKit

/// The labels, input size, task, framing and thresholds all come from inside the model.
final class PhotoModel {
    struct Answer {
        let label: String
        let score: Float
        /// For a detector, in pixels of the upright photo.
        var box: CGRect?
    }

    enum Failure: Error { case noModelFile, otherTask }

    private struct Spec: Decodable {
        let task: String
        let framing: String
        let thresholds: [Float]?
    }

    private let spec: Spec
    private let input: CGSize
    private var classifier: ImageClassifier?
    private var detector: ObjectDetector?

    init(resource: String = "model") throws {
        guard let path = Bundle.main.path(forResource: resource, ofType: "tflite") else { throw Failure.noModelFile }
        let file = try Data(contentsOf: URL(fileURLWithPath: path))
        input = file.inputSize()
        // Format 1 has no spec.json.
        spec = try file.member("spec.json").map { try JSONDecoder().decode(Spec.self, from: $0) }
            ?? Spec(task: "classification", framing: "centre", thresholds: nil)
        if spec.task == "detection" {
            let options = ObjectDetectorOptions()
            options.baseOptions.modelAssetPath = path
            options.scoreThreshold = spec.thresholds?.first ?? 0
            detector = try ObjectDetector(options: options)
        } else {
            let options = ImageClassifierOptions()
            options.baseOptions.modelAssetPath = path
            classifier = try ImageClassifier(options: options)
        }
    }

    /// Returns one label, or any number from a multi-label model. None is "not sure".
    func classify(_ photo: UIImage) throws -> [Answer] {
        guard let classifier else { throw Failure.otherTask }
        let result = try classifier.classify(image: frame(photo)).classificationResult
        let ranked = result.classifications[0].categories.sorted { $0.score > $1.score }
        let usual = (1 + 2 / Float(ranked.count)) / 3
        return ranked.prefix(spec.task == "multi-label" ? ranked.count : 1)
            .filter { $0.score >= spec.thresholds?[$0.index] ?? usual }
            .map { Answer(label: $0.categoryName ?? "", score: $0.score) }
    }

    /// Returns each object over the threshold.
    func detect(_ photo: UIImage) throws -> [Answer] {
        guard let detector else { throw Failure.otherTask }
        let toPhoto = CGAffineTransform(
            scaleX: photo.size.width * photo.scale / input.width, y: photo.size.height * photo.scale / input.height)
        return try detector.detect(image: frame(photo)).detections.map {
            let best = $0.categories[0]
            return Answer(label: best.categoryName ?? "", score: best.score, box: $0.boundingBox.applying(toPhoto))
        }
    }

    // Drawing turns the photo upright. MediaPipe would resize all of it, whatever the framing.
    private func frame(_ photo: UIImage) throws -> MPImage {
        var size = input
        if spec.framing == "centre" {
            let scale = max(input.width / photo.size.width, input.height / photo.size.height) * 256 / 224
            size = CGSize(width: photo.size.width * scale, height: photo.size.height * scale)
        }
        let format = UIGraphicsImageRendererFormat()
        format.scale = 1
        format.preferredRange = .standard
        return try MPImage(uiImage: UIGraphicsImageRenderer(size: input, format: format).image { context in
            UIColor.white.setFill()
            context.fill(CGRect(origin: .zero, size: input))
            context.cgContext.interpolationQuality = .high
            let corner = CGPoint(x: (input.width - size.width) / 2, y: (input.height - size.height) / 2)
            photo.draw(in: CGRect(origin: corner, size: size))
        })
    }
}

private extension Data {
    func int(_ at: Int) -> Int { withUnsafeBytes { Int($0.loadUnaligned(fromByteOffset: at, as: Int32.self)) } }
    func short(_ at: Int) -> Int { withUnsafeBytes { Int($0.loadUnaligned(fromByteOffset: at, as: UInt16.self)) } }

    /// Reads a file from the uncompressed zip that ends the model.
    func member(_ name: String) -> Data? {
        var at = int(count - 6)
        while at < count - 22 {
            if self[(at + 46)..<(at + 46 + short(at + 28))] == Data(name.utf8) {
                let header = int(at + 42)
                let start = header + 30 + short(header + 26) + short(header + 28)
                return subdata(in: start..<(start + int(at + 24)))
            }
            at += 46 + short(at + 28) + short(at + 30) + short(at + 32)
        }
        return nil
    }

    /// Follows the flatbuffer to its input's shape, [1, H, W, 3], which MediaPipe does not show.
    func inputSize() -> CGSize {
        func follow(_ at: Int) -> Int { at + int(at) }
        func vector(_ table: Int, _ field: Int) -> Int { follow(table + short(table - int(table) + 4 + 2 * field)) + 4 }
        let graph = follow(vector(follow(0), 2))  // Model.subgraphs[0]
        let index = int(vector(graph, 1))  // SubGraph.inputs[0]
        let shape = vector(follow(vector(graph, 0) + 4 * index), 0)  // SubGraph.tensors[index].shape
        return CGSize(width: int(shape + 8), height: int(shape + 4))
    }
}
