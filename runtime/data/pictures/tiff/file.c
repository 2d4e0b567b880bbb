#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>

#include "data/pictures/tiff/tiff.h"

#define LIBRARY "libtiff.so.6"

struct libtiff libtiff;
static bool loaded;

static void load(void) {
    void *library = dlopen(LIBRARY, RTLD_LAZY);
    loaded = library != NULL;
#define FIND(name) loaded = loaded && (libtiff.name = dlsym(library, "TIFF" #name));
    EACH_TIFF_FUNCTION(FIND)
}

static tmsize_t read_bytes(thandle_t context, void *bytes, tmsize_t count) {
    struct tiff_file *file = context;
    tmsize_t done = (tmsize_t)fread(bytes, 1, (size_t)count, file->stream);
    file->bytes_read += done;
    return done;
}

static toff_t seek(thandle_t context, toff_t offset, int origin) {
    FILE *stream = ((struct tiff_file *)context)->stream;
    return (toff_t)(fseeko(stream, (off_t)offset, origin) == 0 ? ftello(stream) : -1);
}

static toff_t size_of(thandle_t context) {
    return (toff_t)((const struct tiff_file *)context)->bytes;
}

static int leave_open(thandle_t context) {
    (void)context;
    return 0;
}

static int share_map(thandle_t context, void **start, toff_t *bytes) {
    *start = ((struct tiff_file *)context)->map;
    *bytes = size_of(context);
    return *start != NULL;
}

static int on_error(TIFF *handle, void *context, const char *module, const char *format,
                    va_list arguments) {
    (void)handle, (void)module;
    struct tiff_file *file = context;
    if (!file->message[0])
        vsnprintf(file->message, sizeof file->message, format, arguments);
    return 1;
}

// The JPEG and fax codecs make up what is missing, and say so only in words.
static int on_warning(TIFF *handle, void *context, const char *module, const char *format,
                      va_list arguments) {
    struct tiff_file *file = context;
    if (file->message[0])
        return 1;
    on_error(handle, context, module, format, arguments);
    if (!strcasestr(file->message, "premature"))
        file->message[0] = 0;
    return 1;
}

tly_status tiff_file_failure(const struct tiff_file *file) {
    if (errno == ENOMEM)
        return OUT_OF_MEMORY();
    return DAMAGED(file->message[0] ? file->message : "libtiff cannot read it");
}

tly_status tiff_file_open(struct tiff_file *file, uint64_t directory, TIFF **handle) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    if (!loaded)
        return FAIL(TLY_INVALID, "TIFF needs " LIBRARY " (Debian's libtiff6), which did not load");
    if (file->mapped && !file->map) {
        void *map =
            mmap(NULL, (size_t)file->bytes, PROT_READ, MAP_PRIVATE, fileno(file->stream), 0);
        if (map == MAP_FAILED)
            return OUT_OF_MEMORY();
        madvise(map, (size_t)file->bytes, MADV_NOHUGEPAGE);
        file->map = map;
    }
    TIFFOpenOptions *options = libtiff.OpenOptionsAlloc();
    if (!options)
        return OUT_OF_MEMORY();
    libtiff.OpenOptionsSetMaxSingleMemAlloc(options, file->most_allocation);
    libtiff.OpenOptionsSetErrorHandlerExtR(options, on_error, file);
    libtiff.OpenOptionsSetWarningHandlerExtR(options, on_warning, file);
    rewind(file->stream);
    errno = 0, file->message[0] = '\0';
    // With "h", only the header is read. Nothing is written, but a function must be given.
    *handle = libtiff.ClientOpenExt("TIFF", directory ? "rh" : "r", file, read_bytes, read_bytes,
                                    seek, leave_open, size_of, share_map, NULL, options);
    libtiff.OpenOptionsFree(options);
    if (!*handle || (directory && !libtiff.SetSubDirectory(*handle, directory)))
        return tiff_file_failure(file);
    return TLY_OK;
}
