// Turns each layer section of a .cfg file into ordinary model lines.
#ifndef FORMATS_DARKNET_LAYERS_H
#define FORMATS_DARKNET_LAYERS_H

#include "formats/darknet/sections.h"

// Adds the sections that follow the current one.
void cfg_add_layers(struct cfg *cfg, tly_node input);

#endif
