// Reaches the copy of a kernel table that was compiled for a processor's instruction set.
#pragma once

#include "kernels/processor.h"

#define VARIANT_PASTE(name, set) name##_##set
#define VARIANT_NAME(name, set) VARIANT_PASTE(name, set)

// DECLARE_VARIANTS(struct pooling_kernels, pooling); then VARIANT_FOR(processor, pooling)->forward.
#define DECLARE_VARIANTS(type, name) \
    extern const type name##_portable, name##_avx2, name##_avx512, name##_neon

#if defined(__x86_64__)
#define VARIANT_FOR(processor, name)                 \
    ((processor)->set == SET_AVX512 ? &name##_avx512 \
     : (processor)->set == SET_AVX2 ? &name##_avx2   \
                                    : &name##_portable)
#elif defined(__aarch64__)
#define VARIANT_FOR(processor, name) \
    ((processor)->set == SET_NEON ? &name##_neon : &name##_portable)
#else
#define VARIANT_FOR(processor, name) ((void)(processor), &name##_portable)
#endif
