// JPEG, by libjpeg-turbo. It makes up what a cut file lacks and only warns; here that is an error.
#include <setjmp.h>
#include <stdio.h>
#include <string.h>

#include <jpeglib.h>

#include <jerror.h>

#include "data/pictures/format.h"

// The library's tables, and its lines: up to 48 of each of four components, in a few stages.
enum { STATE_BYTES = 64 * KIB, BYTES_PER_COLUMN = 192, MOST_SCANS = 256 };

struct jpeg {
    struct jpeg_decompress_struct library; // first, so that callbacks find the rest
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    struct decoding *decoding;
    tly_status status;
    jmp_buf on_failure;
};

static _Noreturn void give_up(void *library, tly_status status) {
    struct jpeg *jpeg = library;
    jpeg->status = status;
    longjmp(jpeg->on_failure, 1);
}

static void on_error(j_common_ptr library) {
    int code = library->err->msg_code;
    if (code == JERR_OUT_OF_MEMORY)
        give_up(library, OUT_OF_MEMORY());
    if (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER)
        give_up(library, CUT_SHORT());
    if (code == JERR_SOF_UNSUPPORTED || code == JERR_BAD_PRECISION)
        give_up(library, FAIL(TLY_INVALID, "lossless and 12-bit JPEG are not supported"));
    char message[JMSG_LENGTH_MAX];
    library->err->format_message(library, message);
    give_up(library, DAMAGED(message));
}

static void on_message(j_common_ptr library, int level) {
    int code = library->err->msg_code;
    if (level < 0 && (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER ||
                      code == JWRN_MUST_RESYNC || code == JWRN_HUFF_BAD_CODE))
        on_error(library);
}

// A scan of a few bytes costs a pass over the whole picture.
static void on_progress(j_common_ptr library) {
    if (((j_decompress_ptr)library)->input_scan_number > MOST_SCANS)
        give_up(library, FAIL(TLY_INVALID, "the picture has more than %d scans", MOST_SCANS));
}

static void read_bytes(j_decompress_ptr library, uint8_t *bytes, int64_t count) {
    struct jpeg_source_mgr *source = library->src;
    for (int64_t index = 0; index < count; index++) {
        if (source->bytes_in_buffer == 0)
            source->fill_input_buffer(library);
        source->bytes_in_buffer--;
        bytes[index] = *source->next_input_byte++;
    }
}

// The library's own way would keep every such segment on the heap.
static boolean read_exif(j_decompress_ptr library) {
    uint8_t segment[UINT16_MAX];
    read_bytes(library, segment, 2);
    int64_t length = big_endian(segment, 2) - 2;
    read_bytes(library, segment, length);
    if (library->input_scan_number > 0 || length < (int64_t)sizeof EXIF_PREFIX ||
        memcmp(segment, EXIF_PREFIX, sizeof EXIF_PREFIX) != 0)
        return TRUE;
    tly_status status = decoding_exif(((struct jpeg *)library)->decoding, segment, length);
    if (status != TLY_OK)
        give_up(library, status);
    return TRUE;
}

static int64_t heap_bytes(j_decompress_ptr library) {
    int64_t bytes = STATE_BYTES + BYTES_PER_COLUMN * (int64_t)library->image_width;
    for (int index = 0; jpeg_has_multiple_scans(library) && index < library->num_components;
         index++) {
        const jpeg_component_info *component = &library->comp_info[index];
        bytes += round_up(component->height_in_blocks, component->v_samp_factor) *
                 (round_up(component->width_in_blocks, component->h_samp_factor) + 1) *
                 (int64_t)sizeof(JBLOCK);
    }
    return bytes;
}

// An end marker proves little: repair tools put one after whatever scans are left.
static bool has_every_scan(j_decompress_ptr library) {
    for (int index = 0; index < library->num_components; index++) {
        const int *missing_bits = library->coef_bits ? library->coef_bits[index] : NULL;
        if (!library->comp_info[index].quant_table || (missing_bits && missing_bits[0] < 0))
            return false;
        for (int coefficient = 0; missing_bits && coefficient < DCTSIZE2; coefficient++)
            if (missing_bits[coefficient] > 0)
                return false;
    }
    return true;
}

static tly_status read_file(struct jpeg *jpeg) {
    j_decompress_ptr library = &jpeg->library;
    struct decoding *decoding = jpeg->decoding;
    struct raster *raster = &decoding->raster;
    jpeg_create_decompress(library);
    library->progress = &jpeg->progress;
    jpeg_stdio_src(library, decoding->file);
    jpeg_set_marker_processor(library, JPEG_APP0 + 1, read_exif);
    jpeg_read_header(library, TRUE);
    struct shape shape = {library->image_height, library->image_width, library->num_components};
    if (library->out_color_space == JCS_UNKNOWN)
        return DAMAGED("it is neither grey nor in colour");
    TRY(decoding_set_shape(decoding, shape, DEPTH_8));
    bool ink = library->out_color_space == JCS_CMYK;
    if (ink && !library->saw_Adobe_marker)
        return FAIL(TLY_INVALID, "CMYK JPEG without Adobe's segment is not supported");
    if (ink) {
        raster->colours = COLOURS_CMYK;
        raster->alpha = ALPHA_NONE;
    }
    TRY(decoding_reserve_pixels(decoding, heap_bytes(library)));
    if (!decoding->buffer)
        return TLY_OK;

    jpeg_start_decompress(library);
    if (!has_every_scan(library))
        return CUT_SHORT();
    int64_t length = shape.width * shape.channels;
    for (int64_t row = 0; row < shape.height; row++) {
        uint8_t *line = raster->pixels + row * length;
        jpeg_read_scanlines(library, &line, 1);
        for (int64_t index = 0; ink && index < length; index++) // Adobe stores 255 for no ink
            line[index] = UINT8_MAX - line[index];
    }
    jpeg_finish_decompress(library);
    return TLY_OK;
}

static tly_status read_guarded(struct jpeg *jpeg) {
    if (setjmp(jpeg->on_failure))
        return jpeg->status;
    return read_file(jpeg);
}

tly_status decode_jpeg(struct decoding *decoding) {
    struct jpeg jpeg = {.decoding = decoding, .progress.progress_monitor = on_progress};
    jpeg.library.err = jpeg_std_error(&jpeg.errors);
    jpeg.errors.error_exit = on_error;
    jpeg.errors.emit_message = on_message;
    tly_status status = read_guarded(&jpeg);
    jpeg_destroy_decompress(&jpeg.library);
    return status;
}
