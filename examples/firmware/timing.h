#pragma once

/* The generated code calls this after each layer. */
void after_layer(int index);
