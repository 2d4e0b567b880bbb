// Element types under our names ("f32") and TensorFlow's ("DT_FLOAT").
#ifndef TRACE_DTYPE_H
#define TRACE_DTYPE_H

const char *dtype_to_tensorflow(const char *dtype);   // DT_UINT8 for a type that it lacks
const char *dtype_from_tensorflow(const char *dtype); // `dtype` itself for a type that we lack

#endif
