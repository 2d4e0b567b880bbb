// Parses JSON with Jansson, safely when memory runs out.
#ifndef FORMATS_JSON_TEXT_H
#define FORMATS_JSON_TEXT_H

#include <jansson.h>

#include "tensortally.h"

// Refuses repeated keys. TLY_INVALID leaves the parser's message, for the caller to add to.
tly_status json_text_parse(const char *text, size_t length, json_t **value);

#endif
