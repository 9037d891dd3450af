// Not built or run: this project's tests have no Android toolchain.
//
// Copy a bundle's model.tflite to app/src/main/assets/, and add to app/build.gradle.kts:
//   dependencies { implementation("com.google.mediapipe:tasks-vision:1.2.3") }
// It needs minSdk 28. Call it off the main thread:
//   PhotoClassifier(context).use { it.classify(uri).firstOrNull()?.categoryName() ?: "not sure" }
//   PhotoClassifier(context).use { it.detect(uri) }  // If the model is a detector.
//
// MediaPipe sends usage and performance metrics to Google, though not the photos. Its terms make
// your app responsible for any consent that the law requires.

import android.content.Context
import android.graphics.Bitmap
import android.graphics.Canvas
import android.graphics.Color
import android.graphics.ColorSpace
import android.graphics.ImageDecoder
import android.graphics.Matrix
import android.graphics.RectF
import android.net.Uri
import android.util.Size
import com.google.mediapipe.framework.image.BitmapImageBuilder
import com.google.mediapipe.tasks.components.containers.Category
import com.google.mediapipe.tasks.core.BaseOptions
import com.google.mediapipe.tasks.vision.imageclassifier.ImageClassifier
import com.google.mediapipe.tasks.vision.objectdetector.ObjectDetector
import java.nio.ByteBuffer
import java.nio.ByteOrder
import java.util.zip.ZipInputStream
import kotlin.math.round
import org.json.JSONObject

/** One object. `box` is in pixels of the upright photo. */
data class Found(val label: String, val score: Float, val box: RectF)

/** The labels, input size, framing and thresholds all come from inside the model. */
class PhotoClassifier(private val context: Context, asset: String = "model.tflite") : AutoCloseable {
    private val input: Size
    private val spec: JSONObject

    init {
        val bytes = context.assets.open(asset).use { it.readBytes() }
        val file = ByteBuffer.wrap(bytes).order(ByteOrder.LITTLE_ENDIAN)
        input = readInputSize(file)
        spec = readSpec(file)
    }

    private val base = BaseOptions.builder().setModelAssetPath(asset).build()
    private val classifier = lazy {
        ImageClassifier.createFromOptions(context, ImageClassifier.ImageClassifierOptions.builder().setBaseOptions(base).build())
    }
    private val detector = lazy {
        val threshold = spec.getJSONArray("thresholds").getDouble(0).toFloat()
        val options = ObjectDetector.ObjectDetectorOptions.builder().setBaseOptions(base).setScoreThreshold(threshold)
        ObjectDetector.createFromOptions(context, options.build())
    }

    /** Returns each object over the threshold. */
    fun detect(photo: Uri): List<Found> {
        val toPhoto = Matrix()
        val framed = frame(photo) { toPhoto.setScale(1f * it.width / input.width, 1f * it.height / input.height) }
        return detector.value.detect(BitmapImageBuilder(framed).build()).detections().map { each ->
            val best = each.categories()[0]
            Found(best.categoryName(), best.score(), RectF(each.boundingBox()).also { toPhoto.mapRect(it) })
        }
    }

    /** Returns the answer: one label, or any number from a multi-label model. None is "not sure". */
    fun classify(photo: Uri): List<Category> {
        val result = classifier.value.classify(BitmapImageBuilder(frame(photo)).build()).classificationResult()
        val ranked = result.classifications()[0].categories().sortedByDescending { it.score() }
        val thresholds = spec.optJSONArray("thresholds")
        val candidates = if (spec.optString("task") == "multi-label") ranked else ranked.take(1)
        return candidates.filter {
            it.score() >= (thresholds?.getDouble(it.index()) ?: ((1 + 2.0 / ranked.size) / 3))
        }
    }

    // MediaPipe would resize the whole photo whatever the model's framing.
    private fun frame(photo: Uri, onSize: (Size) -> Unit = {}): Bitmap {
        val source = ImageDecoder.createSource(context.contentResolver, photo)
        val resized = ImageDecoder.decodeBitmap(source) { decoder, info, _ ->
            onSize(info.size)
            val size = if (spec.optString("framing", "centre") == "centre") covering(info.size) else input
            decoder.setTargetSize(size.width, size.height)
            decoder.setTargetColorSpace(ColorSpace.get(ColorSpace.Named.SRGB))
            decoder.allocator = ImageDecoder.ALLOCATOR_SOFTWARE
        }
        val (left, top) = (input.width - resized.width) / 2 to (input.height - resized.height) / 2
        return Bitmap.createBitmap(input.width, input.height, Bitmap.Config.ARGB_8888).also {
            val canvas = Canvas(it)
            canvas.drawColor(Color.WHITE)
            canvas.drawBitmap(resized, left.toFloat(), top.toFloat(), null)
        }
    }

    private fun covering(photo: Size): Size {
        val scale = maxOf(round(input.width * 256.0 / 224) / photo.width, round(input.height * 256.0 / 224) / photo.height)
        return Size(round(photo.width * scale).toInt(), round(photo.height * scale).toInt())
    }

    override fun close() {
        if (classifier.isInitialized()) classifier.value.close()
        if (detector.isInitialized()) detector.value.close()
    }
}

/** Reads spec.json from the zip that ends the file. Format 1 has none, and gets the defaults above. */
private fun readSpec(file: ByteBuffer): JSONObject {
    val directory = file.getInt(file.limit() - 6)
    val start = file.getInt(directory + 42)
    return ZipInputStream(file.array().inputStream(start, file.limit() - start)).use { zip ->
        val found = generateSequence { zip.nextEntry }.any { it.name == "spec.json" }
        if (found) JSONObject(zip.readBytes().decodeToString()) else JSONObject()
    }
}

/** Follows the flatbuffer to its input's shape, [1, H, W, 3], which ImageClassifier does not show. */
private fun readInputSize(file: ByteBuffer): Size {
    fun follow(at: Int) = at + file.getInt(at)
    fun vector(table: Int, field: Int) = follow(table + file.getShort(table - file.getInt(table) + 4 + 2 * field)) + 4
    val graph = follow(vector(follow(0), 2)) // Model.subgraphs[0]
    val index = file.getInt(vector(graph, 1)) // SubGraph.inputs[0]
    val shape = vector(follow(vector(graph, 0) + 4 * index), 0) // SubGraph.tensors[index].shape
    return Size(file.getInt(shape + 8), file.getInt(shape + 4))
}
