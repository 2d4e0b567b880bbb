#include "trace/report/page.h"

#include <string.h>

#define PAGE_FILES(X) \
    X(page, css)      \
    X(figures, css)   \
    X(elements, js)   \
    X(scene, js)      \
    X(answer, js)     \
    X(memory, js)     \
    X(lifetimes, js)  \
    X(network, js)    \
    X(inspector, js)  \
    X(table, js)      \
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

bool page_write(FILE *file, json_t *title, const struct scene *scenes, size_t scene_count) {
    for (const char *line = embedded_page_html, *end; (end = strchr(line, '\n')); line = end + 1) {
        size_t length = (size_t)(end + 1 - line);
        if (!mentions(line, length, "\"data.json\"")) {
            write_line(file, line, length);
            continue;
        }
        fputs("<script id=\"data\" type=\"application/json\">", file);
        if (!page_write_data(file, title, scenes, scene_count))
            return false;
        fputs("</script>\n", file);
    }
    return true;
}
