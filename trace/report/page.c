#include "trace/report/page.h"

#include <string.h>

#define PAGE_FILES(X) \
    X(page, css)      \
    X(answer, css)    \
    X(figures, css)   \
    X(phone, css)     \
    X(elements, js)   \
    X(scene, js)      \
    X(values, js)     \
    X(choices, js)    \
    X(advice, js)     \
    X(program, js)    \
    X(moves, js)      \
    X(guess, js)      \
    X(answer, js)     \
    X(memory, js)     \
    X(lifetimes, js)  \
    X(network, js)    \
    X(inspector, js)  \
    X(table, js)      \
    X(scores, js)     \
    X(run, js)        \
    X(main, js)

// The assembler reads each file, relative to the top folder, into a string.
#define EMBED(name, type)                                         \
    __asm__(".pushsection .rodata\n"                              \
            ".globl embedded_" #name "_" #type "\n"               \
            ".hidden embedded_" #name "_" #type "\n"              \
            "embedded_" #name "_" #type ":\n"                     \
            ".incbin \"trace/report/page/" #name "." #type "\"\n" \
            ".byte 0\n"                                           \
            ".popsection");                                       \
    extern const char embedded_##name##_##type[];
PAGE_FILES(EMBED)
EMBED(page, html)

#define ELEMENT_css "style"
#define ELEMENT_js "script"
#define ENTRY(name, type) {"\"" #name "." #type "\"", ELEMENT_##type, embedded_##name##_##type},

static const struct page_file {
    const char *quoted_name, *element, *text;
} page_files[] = {PAGE_FILES(ENTRY)};

static bool mentions(const char *line, size_t length, const char *quoted_name) {
    return memmem(line, length, quoted_name, strlen(quoted_name)) != NULL;
}

// A line of page.html that refers to a file gives way to the file itself.
static void write_line(FILE *file, const char *line, size_t length) {
    for (size_t i = 0; i < sizeof page_files / sizeof *page_files; i++) {
        const struct page_file *part = &page_files[i];
        if (mentions(line, length, part->quoted_name)) {
            fprintf(file, "<%s>\n%s</%s>\n", part->element, part->text, part->element);
            return;
        }
    }
    fwrite(line, 1, length, file);
}

void page_write_frame(FILE *file, bool after_data) {
    bool past_data = false;
    for (const char *line = embedded_page_html, *end; (end = strchr(line, '\n')); line = end + 1) {
        size_t length = (size_t)(end + 1 - line);
        if (mentions(line, length, "\"data.json\""))
            past_data = true;
        else if (past_data == after_data)
            write_line(file, line, length);
    }
}
