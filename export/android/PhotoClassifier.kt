// Not run: this project's tests have no Android toolchain.
//
// Copy a bundle's model.tflite to app/src/main/assets/, and add to app/build.gradle.kts:
//   dependencies { implementation("com.google.mediapipe:tasks-vision:1.2.3") }
// It needs minSdk 28. Call it off the main thread:
//   PhotoClassifier(context).use { it.classify(uri).first().categoryName() }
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
import com.google.mediapipe.framework.image.BitmapImageBuilder
import com.google.mediapipe.tasks.components.containers.Category
import com.google.mediapipe.tasks.core.BaseOptions
import com.google.mediapipe.tasks.vision.imageclassifier.ImageClassifier
import kotlin.math.roundToInt

/** [side] is the model's input size, which the bundle's report gives. */
class PhotoClassifier(private val context: Context, private val side: Int = 224) : AutoCloseable {
    private val classifier = ImageClassifier.createFromOptions(
        context,
        ImageClassifier.ImageClassifierOptions.builder()
            .setBaseOptions(BaseOptions.builder().setModelAssetPath("model.tflite").build())
            .setMaxResults(5)
            .build(),
    )

    /** Returns the likeliest classes, best first. The labels come from inside the model. */
    fun classify(photo: Uri): List<Category> {
        val image = BitmapImageBuilder(centreCrop(photo)).build()
        return classifier.classify(image).classificationResult().classifications()[0].categories()
    }

    // MediaPipe would squash the whole photo. The model was measured on its centre.
    private fun centreCrop(photo: Uri): Bitmap {
        val source = ImageDecoder.createSource(context.contentResolver, photo)
        val resized = ImageDecoder.decodeBitmap(source) { decoder, info, _ ->
            val scale = side * 256.0 / 224 / minOf(info.size.width, info.size.height)
            decoder.setTargetSize((info.size.width * scale).roundToInt(), (info.size.height * scale).roundToInt())
            decoder.setTargetColorSpace(ColorSpace.get(ColorSpace.Named.SRGB))
            decoder.allocator = ImageDecoder.ALLOCATOR_SOFTWARE
        }
        return Bitmap.createBitmap(side, side, Bitmap.Config.ARGB_8888).also {
            val canvas = Canvas(it)
            canvas.drawColor(Color.WHITE)
            canvas.drawBitmap(resized, ((side - resized.width) / 2).toFloat(), ((side - resized.height) / 2).toFloat(), null)
        }
    }

    override fun close() = classifier.close()
}
