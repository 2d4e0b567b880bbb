#include "data/sources/sheet.h"

#include <errno.h>
#include <iconv.h>
#include <unistd.h>

#include "base/display.h"
#include "base/file.h"

enum { CHUNK_BYTES = 4096 };

static bool has_extension(const char *path, const char *const *extensions) {
    const char *dot = strrchr(path, '.');
    return dot && text_find_word(dot + 1, extensions) >= 0;
}

static bool is_workbook(const char *path) {
    static const char *const extensions[] = {"xlsx", "xlsm", "xlsb", "xls", "ods", "numbers", NULL};
    return has_extension(path, extensions);
}

bool dataset_is_table(const char *path) {
    static const char *const extensions[] = {"csv", "tsv", "tab", "txt", NULL};
    return path && (has_extension(path, extensions) || is_workbook(path)) && !path_is_folder(path);
}

// ---- Opening ----

static tly_status convert(struct sheet *sheet, iconv_t converter, int from, int to) {
    const struct dataset_request *request = sheet->request;
    int64_t bytes = sheet->bytes;
    sheet->bytes = 0;
    for (int64_t done = 0; done < bytes;) {
        char input[CHUNK_BYTES], output[4 * CHUNK_BYTES], *next = input, *end = output;
        size_t left = (size_t)size_min(bytes - done, CHUNK_BYTES), space = sizeof output;
        TRY(source_check_stop(request));
        TRY(file_read_at(from, request->path, done, (int64_t)left, input));
        // It stops before a character that is wrong or cut in two, where the next chunk begins.
        iconv(converter, &next, &left, &end, &space);
        if (next == input)
            return FAIL(TLY_INVALID, "%s: is not in --encoding %s, from byte %s on", request->path,
                        request->columns.encoding, text_of_count(done).text);
        errno = ENOSPC; // what a short write means
        if (pwrite(to, output, (size_t)(end - output), sheet->bytes) != end - output)
            return FAIL(TLY_FAILED, "%s: converting it in $TMPDIR: %s", request->path,
                        strerror(errno));
        done += next - input;
        sheet->bytes += end - output;
    }
    return TLY_OK;
}

// Replaces the file by a copy in UTF-8, in which any row can be found again by its offset.
static tly_status recode(struct sheet *sheet, int *descriptor) {
    const char *encoding = sheet->request->columns.encoding;
    iconv_t converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)converter == -1)
        return FAIL(TLY_INVALID, "--encoding %s is not known; `iconv -l` lists the names",
                    encoding);
    int original = *descriptor;
    tly_status status = file_open_scratch(descriptor);
    if (status == TLY_OK)
        status = convert(sheet, converter, original, *descriptor);
    iconv_close(converter);
    close(original);
    return status;
}

tly_status sheet_open(const struct dataset_request *request, struct sheet *sheet) {
    *sheet = (struct sheet){.request = request};
    csv_init(&sheet->parser, CSV_REPALL_NL);
    if (is_workbook(request->path))
        return FAIL(TLY_INVALID,
                    "%s: is a spreadsheet's workbook, which is not read. Open it, choose Save As "
                    "and \"CSV UTF-8\", and give that .csv file",
                    request->path);
    int descriptor = -1;
    TRY(file_open(request->path, &descriptor, &sheet->bytes));
    tly_status status = TLY_OK;
    if (sheet->bytes > MOST_SHEET_BYTES)
        status =
            FAIL(TLY_INVALID, "%s: its size of %s is past a table's limit of %s", request->path,
                 text_of_bytes(sheet->bytes).text, text_of_bytes(MOST_SHEET_BYTES).text);
    else if (request->columns.encoding)
        status = recode(sheet, &descriptor);
    if (status == TLY_OK && (sheet->file = fdopen(descriptor, "rb")))
        return TLY_OK;
    close(descriptor);
    return status == TLY_OK ? OUT_OF_MEMORY() : status;
}

static void free_row(struct sheet_row *row) {
    free(row->text.items);
    free(row->starts.items);
    *row = (struct sheet_row){0};
}

void sheet_close(struct sheet *sheet) {
    for (int index = 0; index < SAMPLE_ROWS; index++)
        free_row(&sheet->sample[index]);
    free_row(&sheet->row);
    csv_free(&sheet->parser);
    if (sheet->file)
        fclose(sheet->file);
}

int64_t sheet_bytes(const struct sheet *sheet) {
    int64_t row_bytes = sheet->longest_row_bytes + sheet->width * (int64_t)sizeof(uint32_t);
    return size_min(SAMPLE_ROWS * row_bytes, MOST_ROW_BYTES) + 3 * row_bytes;
}

// ---- Reading a row ----

struct parsing {
    struct sheet_row *row;
    bool ended, out_of_memory, not_utf8;
};

bool sheet_is_formula(const char *cell) {
    cell += strspn(cell, "'");
    return *cell && strchr("=+-@\t\r", *cell);
}

static void add_cell(void *bytes, size_t size, void *context) {
    struct parsing *parsing = context;
    struct sheet_row *row = parsing->row;
    if (!ARRAY_RESERVE(&row->text, row->text.count + size + 1)) {
        parsing->out_of_memory = true;
        return;
    }
    char *cell = row->text.items + row->text.count;
    *(char *)mempcpy(cell, size ? bytes : "", size) = '\0';
    row->text.count += size + 1;
    for (size_t at = 0, length = 0; at < size && !parsing->not_utf8; at += length) {
        length = cell[at] ? utf8_character_length(cell + at) : 0;
        parsing->not_utf8 = length == 0;
    }
    size_t kept = 0; // text pasted from the web has no-break spaces, which become plain ones
    for (size_t at = 0; at <= size; at++, kept++) {
        bool no_break = cell[at] == '\xC2' && cell[at + 1] == '\xA0';
        cell[kept] = (char)(no_break ? ' ' : cell[at]);
        at += no_break;
    }
    cell = text_trim(cell);
    // The apostrophe that keeps such a cell from being run is not part of its value.
    cell += *cell == '\'' && sheet_is_formula(cell);
    if (row->starts.count <= MOST_COLUMNS &&
        !ARRAY_PUSH(&row->starts, (uint32_t)(cell - row->text.items)))
        parsing->out_of_memory = true;
    else if (*cell)
        row->count = (int64_t)row->starts.count;
}

static void end_row(int terminator, void *context) {
    (void)terminator;
    ((struct parsing *)context)->ended = true;
}

// Reads up to the end of a line, which becomes '\n' whether it is LF, CRLF, CR or the file's end.
static size_t read_chunk(struct sheet *sheet, char chunk[CHUNK_BYTES]) {
    size_t size = 0;
    for (int byte = 0; size < CHUNK_BYTES && byte != '\n'; chunk[size++] = (char)byte) {
        byte = getc_unlocked(sheet->file);
        sheet->position += byte != EOF;
        int following = byte == '\r' ? getc_unlocked(sheet->file) : EOF;
        if (following == '\n')
            sheet->position++;
        else if (following != EOF)
            ungetc(following, sheet->file);
        byte = byte == '\r' || byte == EOF ? '\n' : byte;
    }
    return size;
}

static tly_status parse_row(struct sheet *sheet, struct sheet_row *row) {
    struct parsing parsing = {.row = row};
    row->place = row->next;
    row->text.count = row->starts.count = 0;
    while (!parsing.ended) {
        char chunk[CHUNK_BYTES];
        bool is_first = sheet->position == 0;
        size_t size = read_chunk(sheet, chunk);
        size_t mark = is_first && size > 3 && memcmp(chunk, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
        size_t parsed =
            csv_parse(&sheet->parser, chunk + mark, size - mark, add_cell, end_row, &parsing);
        row->next.line += chunk[size - 1] == '\n';
        if (parsed != size - mark || parsing.out_of_memory)
            return OUT_OF_MEMORY();
        if (ferror(sheet->file))
            return FAIL(TLY_INVALID, "%s", strerror(errno));
        if (parsing.not_utf8)
            return FAIL(TLY_INVALID,
                        "is not UTF-8 text. Save it as \"CSV UTF-8\", or name its encoding: "
                        "--encoding windows-1252 for Excel's plain CSV in western languages, "
                        "--encoding utf-16 for its \"Unicode text\"");
        if (row->count > MOST_COLUMNS)
            return FAIL(TLY_INVALID, "has more than the limit of %d columns", MOST_COLUMNS);
        if (sheet->position - row->place.offset > MOST_ROW_BYTES)
            return FAIL(TLY_INVALID, "the row is longer than the limit of 1 MiB, or a quotation "
                                     "mark is never closed");
        if (!parsing.ended && feof(sheet->file))
            return FAIL(TLY_INVALID, "a quotation mark is never closed");
    }
    row->next.offset = (uint32_t)sheet->position;
    return TLY_OK;
}

static tly_status read_row(struct sheet *sheet, struct sheet_place place, struct sheet_row *row) {
    if (place.offset != sheet->position && fseeko(sheet->file, place.offset, SEEK_SET) != 0)
        return FAIL(TLY_FAILED, "%s: %s", sheet->request->path, strerror(errno));
    sheet->position = place.offset;
    row->next = place;
    row->count = 0;
    while (row->count == 0 && sheet->position < sheet->bytes && !feof(sheet->file)) {
        TRY(source_check_stop(sheet->request));
        tly_status status = parse_row(sheet, row);
        if (status != TLY_OK) {
            csv_fini(&sheet->parser, NULL, NULL, NULL);
            row->count = 0;
            return FAIL(status, "%s:%d: %s", sheet->request->path, row->place.line, tly_error());
        }
    }
    return TLY_OK;
}

tly_status sheet_read(struct sheet *sheet, struct sheet_place place) {
    return read_row(sheet, place, &sheet->row);
}

tly_status sheet_sample(struct sheet *sheet, char separator) {
    csv_set_delim(&sheet->parser, (unsigned char)separator);
    struct sheet_place place = {0, 1};
    size_t bytes = 0;
    for (int index = 0; index < SAMPLE_ROWS; index++)
        free_row(&sheet->sample[index]);
    for (sheet->sample_count = 0; sheet->sample_count < SAMPLE_ROWS && bytes < MOST_ROW_BYTES;
         sheet->sample_count++) {
        struct sheet_row *row = &sheet->sample[sheet->sample_count];
        tly_status status = read_row(sheet, place, row);
        if (row->count == 0)
            return status == TLY_INVALID ? TLY_OK : status;
        place = row->next;
        bytes += row->text.count + row->starts.count * sizeof(uint32_t);
    }
    return TLY_OK;
}

const char *sheet_cell(const struct sheet_row *row, int64_t column) {
    return column < row->count ? row->text.items + row->starts.items[column] : "";
}

// ---- Numbers ----

// Returns the point or comma of a cell such as "-12.5", or NULL for any other cell. In "1,500" it
// could also separate thousands, which sets `ambiguous`.
static const char *find_decimal_mark(const char *cell, bool *ambiguous) {
    static const char digits[] = "0123456789";
    const char *start = cell + (*cell == '-'), *mark = start + strspn(start, digits);
    size_t after = *mark == '.' || *mark == ',' ? strspn(mark + 1, digits) : 0;
    *ambiguous = after == 3 && mark > start && mark - start <= 3 && *start != '0' && !mark[4];
    return after && !mark[1 + after] ? mark : NULL;
}

tly_status sheet_check(struct sheet *sheet) {
    const struct sheet_row *row = &sheet->row;
    for (struct sheet_place place = {0, 1};; place = row->next) {
        TRY(sheet_read(sheet, place));
        if (row->count == 0)
            return TLY_OK;
        sheet->width = size_max(sheet->width, row->count);
        sheet->longest_row_bytes = size_max(sheet->longest_row_bytes, (int64_t)row->text.count);
        for (int64_t column = 0; column < row->count; column++) {
            bool ambiguous;
            const char *mark = find_decimal_mark(sheet_cell(row, column), &ambiguous);
            sheet->decimal_point |= mark && !ambiguous && *mark == '.';
            sheet->decimal_comma |= mark && !ambiguous && *mark == ',';
        }
    }
}

// The file's other numbers decide. Without any, semicolons between cells suggest a decimal comma.
static bool is_decimal_mark(const struct sheet *sheet, char mark) {
    if (mark == '.')
        return sheet->decimal_point || !sheet->decimal_comma;
    return sheet->decimal_comma || (!sheet->decimal_point && sheet->parser.delim_char == ';');
}

bool sheet_number(const struct sheet *sheet, const char *cell, double *value) {
    struct short_text copy;
    size_t length = strspn(cell, "0123456789+-.,eE"); // strtod would also take hexadecimal
    bool ambiguous;
    const char *mark = find_decimal_mark(cell, &ambiguous);
    if (cell[length] || length >= sizeof copy.text || (ambiguous && !is_decimal_mark(sheet, *mark)))
        return false;
    char *comma = strchr(memcpy(copy.text, cell, length + 1), ',');
    if (comma)
        *comma = '.';
    return text_to_number(copy.text, value);
}
