// Not built or run: this project's tests have no Android toolchain.
//
// Copy a bundle's model.tflite to app/src/main/assets/, and add to app/build.gradle.kts:
//   dependencies { implementation("com.google.mediapipe:tasks-vision:1.2.3") }
// It needs minSdk 28. Call it off the main thread:
//   PhotoClassifier(context).use { it.classify(uri).firstOrNull()?.categoryName() ?: "not sure" }
//
// MediaPipe sends usage and performance metrics to Google, though not the photos. Its terms make
// your app responsible for any consent that the law requires.

import android.content.Context
import android.graphics.Bitmap
import android.graphics.Canvas
import android.graphics.Color
import android.graphics.ColorSpace
import android.graphics.ImageDecoder
import android.net.Uri
import android.util.Size
import com.google.mediapipe.framework.image.BitmapImageBuilder
import com.google.mediapipe.tasks.components.containers.Category
import com.google.mediapipe.tasks.core.BaseOptions
import com.google.mediapipe.tasks.vision.imageclassifier.ImageClassifier
import java.nio.ByteBuffer
import java.nio.ByteOrder
import java.util.zip.ZipInputStream
import kotlin.math.round
import org.json.JSONObject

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

    private val classifier = ImageClassifier.createFromOptions(
        context,
        ImageClassifier.ImageClassifierOptions.builder()
            .setBaseOptions(BaseOptions.builder().setModelAssetPath(asset).build())
            .build(),
    )

    /** Returns the answer: one label, or any number from a multi-label model. None is "not sure". */
    fun classify(photo: Uri): List<Category> {
        val result = classifier.classify(BitmapImageBuilder(frame(photo)).build()).classificationResult()
        val ranked = result.classifications()[0].categories().sortedByDescending { it.score() }
        val thresholds = spec.optJSONArray("thresholds")
        val candidates = if (spec.optString("task") == "multi-label") ranked else ranked.take(1)
        return candidates.filter {
            it.score() >= (thresholds?.getDouble(it.index()) ?: ((1 + 2.0 / ranked.size) / 3))
        }
    }

    // MediaPipe would resize the whole photo whatever the model's framing.
    private fun frame(photo: Uri): Bitmap {
        val source = ImageDecoder.createSource(context.contentResolver, photo)
        val resized = ImageDecoder.decodeBitmap(source) { decoder, info, _ ->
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

    override fun close() = classifier.close()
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
