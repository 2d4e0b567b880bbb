// The profiler gives the shapes of an operator's inputs, and none for an allocation. An allocation
// takes the shape of its own size from the operators around it.
#include "trace/read/pytorch/profile.h"
#include "trace/schema.h"

static bool add_size(struct profile_shape *shape, int64_t size) {
    if (shape->rank == COUNT_OF(shape->sizes) || size < 1)
        return false;
    shape->sizes[shape->rank++] = size;
    return !__builtin_mul_overflow(shape->bytes, size, &shape->bytes);
}

static bool read_input(struct profile_shape *shape, const struct item *sizes,
                       const struct item *type) {
    const struct dtype *element = dtype_named(item_string(type));
    if (!element || !sizes || sizes->type != ITEM_ARRAY)
        return false;
    *shape = (struct profile_shape){.dtype = element->name, .bytes = element->bytes};
    int64_t size;
    for (const struct item *member = NULL; (member = item_next(sizes, member));)
        if (!item_integer(member, &size) || !add_size(shape, size))
            return false;
    return true;
}

// The arguments of aten::empty are text: "[4, 64]", and later the type's code.
static bool read_request(struct profile_shape *shape, const struct item *values,
                         size_t type_index) {
    const struct dtype *element = dtype_named(item_string(item_at(values, type_index)));
    const char *text = item_string(item_at(values, 0));
    if (!element || !text || *text++ != '[')
        return false;
    *shape = (struct profile_shape){.dtype = element->name, .bytes = element->bytes};
    for (char *end; *text != ']'; text = end + (*end == ','))
        if (!add_size(shape, strtoll(text, &end, 10)))
            return false;
    return true;
}

// The left matrix, with the right one's columns.
static bool read_product(struct profile_shape *shape, const struct item *sizes,
                         const struct item *types, size_t left) {
    struct profile_shape right;
    if (!read_input(shape, item_at(sizes, left), item_at(types, left)) || !shape->rank ||
        !read_input(&right, item_at(sizes, left + 1), item_at(types, left + 1)) || !right.rank)
        return false;
    shape->bytes /= shape->sizes[--shape->rank];
    return add_size(shape, right.sizes[right.rank - 1]);
}

static bool read_result(struct profile_shape *shape, const char *name, const struct item *arguments,
                        const struct item *sizes, const struct item *types) {
    if (!strcmp(name, "aten::empty") || !strcmp(name, "aten::empty_strided"))
        return read_request(shape, item_member(arguments, "Concrete Inputs"),
                            strchr(name, '_') ? 2 : 1);
    if (!strcmp(name, "aten::mm") || !strcmp(name, "aten::bmm"))
        return read_product(shape, sizes, types, 0);
    if (!strcmp(name, "aten::addmm") || !strcmp(name, "aten::baddbmm"))
        return read_product(shape, sizes, types, 1);
    return false;
}

size_t shapes_read(struct operator_shapes *shapes, const char *operator_name,
                   const struct item *arguments) {
    const struct item *sizes = item_member(arguments, "Input Dims");
    const struct item *types = item_member(arguments, "Input type");
    if (!sizes)
        return 0;
    shapes->count = shapes->results =
        read_result(shapes->items, operator_name, arguments, sizes, types);
    for (size_t i = 0; i < sizes->count && i < MOST_SHAPES - 1; i++)
        shapes->count +=
            read_input(&shapes->items[shapes->count], item_at(sizes, i), item_at(types, i));
    return shapes->count ? (size_t)((char *)&shapes->items[shapes->count] - (char *)shapes) : 0;
}

// PyTorch's GPU allocator counts in 512 bytes, and leaves up to a mebibyte on a large block.
const struct profile_shape *shapes_find(const struct operator_shapes *shapes, int64_t first,
                                        const struct queued_event *tensor) {
    int64_t bytes = tensor->bytes, slack = tensor->on_cpu ? 0 : bytes < 10 * MIB ? 511 : MIB;
    for (int64_t i = first; shapes && i < shapes->count; i++)
        if (shapes->items[i].bytes <= bytes && bytes - shapes->items[i].bytes <= slack)
            return &shapes->items[i];
    return NULL;
}
