// Walks a JPEG's markers to its end. It must meet every Huffman table that stb_image will, so it
// looks for markers wherever stb_image does: between segments, and in and after each scan.
#include <string.h>

#include "data/pictures/format.h"

enum marker {
    BASELINE_FRAME = 0xC0,
    PROGRESSIVE_FRAME = 0xC2,
    HUFFMAN_TABLES = 0xC4,
    LAST_FRAME = 0xCF,
    FIRST_RESTART = 0xD0,
    LAST_RESTART = 0xD7,
    END_OF_IMAGE = 0xD9,
    START_OF_SCAN = 0xDA,
    RESTART_INTERVAL = 0xDD,
    EXIF_SEGMENT = 0xE1,
    ADOBE_SEGMENT = 0xEE,
};

enum { MOST_COMPONENTS = 4, COEFFICIENTS = 64, MOST_SCANS = 256, DECODER_STATE_BYTES = 32 * KIB };

struct jpeg {
    struct survey *survey;
    bool progressive, has_adobe_segment;
    int scans, component_count;
    struct component {
        uint8_t name;
        int64_t blocks;
        uint64_t begun, finished; // a bit for each coefficient
    } components[MOST_COMPONENTS];
    int64_t units, restart_interval, restarts_due; // a unit is some blocks of every component
    int64_t marker_start;
    int64_t length;
    uint8_t segment[UINT16_MAX];
};

// A marker begins with any number of 0xFF bytes. Restarts are only counted.
static int next_marker(struct jpeg *jpeg) {
    FILE *file = jpeg->survey->file;
    for (int64_t lead = 0;;) {
        int byte = getc_unlocked(file);
        if (lead > 0 && byte >= FIRST_RESTART && byte <= LAST_RESTART) {
            jpeg->restarts_due--;
        } else if (byte == EOF || (lead > 0 && byte != 0 && byte != 0xFF)) {
            jpeg->marker_start = ftello(file) - 1 - lead;
            return byte;
        }
        lead = byte == 0xFF ? lead + 1 : 0;
    }
}

static tly_status check_huffman_tables(const struct jpeg *jpeg) {
    enum { HEAD = 17, MOST_CODES = 256 };
    int64_t at = 0;
    while (at + HEAD <= jpeg->length) {
        int codes = 0;
        for (int bits = 1; bits < HEAD; bits++)
            codes += jpeg->segment[at + bits];
        if (codes > MOST_CODES)
            return DAMAGED("a Huffman table has more than 256 codes");
        at += HEAD + codes;
    }
    return at == jpeg->length ? TLY_OK : DAMAGED("a Huffman table overruns its segment");
}

static tly_status read_frame(struct jpeg *jpeg, int marker) {
    const uint8_t *frame = jpeg->segment;
    if (jpeg->component_count || jpeg->length < 6 || frame[5] < 1 || frame[5] > MOST_COMPONENTS ||
        jpeg->length != 6 + 3 * frame[5])
        return DAMAGED("its frame header is wrong");
    if (marker > PROGRESSIVE_FRAME || frame[0] != 8)
        return FAIL(TLY_INVALID, "lossless, arithmetic-coded and 12-bit JPEG are not supported");
    struct survey *survey = jpeg->survey;
    TRY(survey_set_size(survey, big_endian(frame + 1, 2), big_endian(frame + 3, 2)));
    jpeg->progressive = marker == PROGRESSIVE_FRAME;
    jpeg->component_count = frame[5];

    int64_t widest = 1;
    int64_t tallest = 1;
    int64_t unit_samples = 0;
    for (int index = 0; index < jpeg->component_count; index++) {
        const uint8_t *component = frame + 6 + 3 * index;
        jpeg->components[index].name = component[0];
        widest = size_max(widest, component[1] >> 4);
        tallest = size_max(tallest, component[1] & 15);
        unit_samples += COEFFICIENTS * (component[1] >> 4) * (component[1] & 15);
    }
    for (int index = 0; index < jpeg->component_count; index++) {
        int across = frame[7 + 3 * index] >> 4;
        int down = frame[7 + 3 * index] & 15;
        if (!across || !down || widest % across || tallest % down) // stb_image would overread
            return DAMAGED("its sampling factors do not divide each other");
        jpeg->components[index].blocks = divide_up(survey->width * across, 8 * widest) *
                                         divide_up(survey->height * down, 8 * tallest);
    }
    jpeg->units = divide_up(survey->width, 8 * widest) * divide_up(survey->height, 8 * tallest);
    // Each component's plane, with 16-bit coefficients if progressive; a line of each; the pixels.
    int64_t samples = jpeg->units * unit_samples;
    survey->work_bytes = DECODER_STATE_BYTES + samples * (jpeg->progressive ? 3 : 1) +
                         MOST_COMPONENTS * survey->width +
                         survey->height * survey->width * (jpeg->component_count >= 3 ? 3 : 1);
    return TLY_OK;
}

static tly_status read_scan(struct jpeg *jpeg) {
    const uint8_t *scan = jpeg->segment;
    if (!jpeg->component_count || jpeg->length < 1 || jpeg->length != 4 + 2 * scan[0])
        return DAMAGED("a scan's header is wrong");
    if (++jpeg->scans > MOST_SCANS)
        return FAIL(TLY_INVALID, "the picture has more than %d scans", MOST_SCANS);
    const uint8_t *band = scan + 1 + 2 * scan[0];
    uint64_t coefficients = jpeg->progressive ? 0 : UINT64_MAX;
    for (int index = band[0]; index <= band[1] && index < COEFFICIENTS; index++)
        coefficients |= UINT64_C(1) << index;
    int64_t units = jpeg->units;
    for (int listed = 0; listed < scan[0]; listed++)
        for (int index = 0; index < jpeg->component_count; index++) {
            struct component *component = &jpeg->components[index];
            if (component->name != scan[1 + 2 * listed])
                continue;
            component->begun |= coefficients;
            if ((band[2] & 15) == 0)
                component->finished |= coefficients;
            if (scan[0] == 1)
                units = component->blocks;
        }
    jpeg->restarts_due = jpeg->restart_interval ? (units - 1) / jpeg->restart_interval : 0;
    return TLY_OK;
}

static bool segment_begins(const struct jpeg *jpeg, const char *prefix, size_t length) {
    return jpeg->length >= (int64_t)length && memcmp(jpeg->segment, prefix, length) == 0;
}

static tly_status read_segment(struct jpeg *jpeg, int marker) {
    uint8_t length[2];
    TRY(survey_read(jpeg->survey, length, 2));
    jpeg->length = big_endian(length, 2) - 2;
    if (jpeg->length < 0)
        return DAMAGED("a segment has no length");
    TRY(survey_read(jpeg->survey, jpeg->segment, jpeg->length));

    if (marker == HUFFMAN_TABLES)
        return check_huffman_tables(jpeg);
    if (marker >= BASELINE_FRAME && marker <= LAST_FRAME)
        return read_frame(jpeg, marker);
    if (marker == START_OF_SCAN)
        return read_scan(jpeg);
    if (marker == EXIF_SEGMENT && !jpeg->scans &&
        segment_begins(jpeg, EXIF_PREFIX, sizeof EXIF_PREFIX))
        return survey_exif(jpeg->survey, jpeg->segment, jpeg->length);
    if (marker == RESTART_INTERVAL && jpeg->length == 2)
        jpeg->restart_interval = big_endian(jpeg->segment, 2);
    jpeg->has_adobe_segment |= marker == ADOBE_SEGMENT && segment_begins(jpeg, "Adobe", 5);
    return TLY_OK;
}

// An end marker proves little: repair tools put one after whatever is left.
static tly_status check_complete(const struct jpeg *jpeg) {
    for (int index = 0; index < jpeg->component_count; index++) {
        const struct component *component = &jpeg->components[index];
        if (!(component->begun & 1) || component->begun != component->finished)
            return CUT_SHORT();
    }
    if (jpeg->component_count == MOST_COMPONENTS && !jpeg->has_adobe_segment)
        return FAIL(TLY_INVALID, "CMYK JPEG without Adobe's segment is not supported");
    return jpeg->scans ? TLY_OK : CUT_SHORT();
}

tly_status survey_jpeg(struct survey *survey) {
    struct jpeg jpeg = {.survey = survey};
    TRY(survey_skip(survey, 2));
    for (int marker = 0; survey->whole || !jpeg.scans;) {
        bool follows_scan = marker == START_OF_SCAN;
        marker = next_marker(&jpeg);
        if (follows_scan)
            survey->scans_end = jpeg.marker_start;
        if (marker == EOF || jpeg.restarts_due > 0)
            return CUT_SHORT();
        if (marker == END_OF_IMAGE)
            return check_complete(&jpeg);
        TRY(read_segment(&jpeg, marker));
    }
    return TLY_OK;
}
