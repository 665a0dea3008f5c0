#pragma once

#include <optional>
#include <vector>

#include "graph/layers.h"

/// A layer as bands of output rows. A band is a small layer in its own right, so every strategy can schedule it.
/// An image of one row, as a 1-D network has, counts as standing on end: its pixels are its rows.
namespace convmill::graph {

/// Row y of a layer's result needs `span` rows of an input, from row y * stride - pad_before.
struct RowWindow {
  int64_t stride = 1, span = 1, pad_before = 0;
  /// If some of those rows lie outside the input: the stored value that may stand in for them.
  std::optional<double> fill;

  /// The number of input rows that so many output rows need.
  int64_t rows_for(int64_t outputs) const { return (outputs - 1) * stride + span; }
};

/// One use of a tensor by a layer. Without a window, every band reads all of it.
struct Read {
  ValueId value;
  std::optional<RowWindow> window;
  /// Whether the tensor is NCHW, so that each row has a part in every plane.
  bool is_planar = false;
};

/// What a layer reads other than constants, unless it cannot run in bands.
std::optional<std::vector<Read>> reads_of(const Graph& graph, const Layer& layer);

struct Band {
  /// Its value k is an input, which stands for the rows of read k that one band needs, padding rows among them.
  Graph graph;
  Layer layer;
};

/// So many rows of a layer that can run in bands.
Band band_of(const Graph& graph, const Layer& layer, int64_t rows);

/// Whether a layer turns an image to NCHW.
bool makes_planes(const Layer& layer);
/// Whether a layer's images all have one row, so that its bands go along that.
bool lies_flat(const Graph& graph, const Layer& layer);
/// Of a layer that can run in bands.
int64_t result_rows(const Graph& graph, const Layer& layer);

inline int64_t row_count(const TensorType& image) { return image.shape[image.shape[1] > 1 ? 1 : 2]; }
inline int64_t row_bytes(const TensorType& image) { return image.bytes() / row_count(image); }

}  // namespace convmill::graph
