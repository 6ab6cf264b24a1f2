// The displacements of a character's morph targets, from which the server identifies those of unknown names.
#pragma once

#include <algorithm>
#include <map>
#include <set>
#include <vector>

#include "JsonText.h"

namespace signcast {

class FaceMesh {
 public:
  // Records that the morph target `name` moves `vertex`, an index from `Body::add_vertex`, by `delta` in component space.
  void add_delta(const std::string& name, int vertex, Vector delta) {
    if (compute_length(delta) > 0) deltas_by_name[name][vertex] = flip(delta);
  }

  // Writes a hello's subsampled `face_mesh` field for the morph targets `names`, unless none of them moves.
  template <class GetPosition>
  void write_field(JsonWriter& json, const std::vector<std::string>& names, GetPosition get_position) const {
    std::map<std::string, Deltas> shapes;
    std::set<int> moved_vertices;
    double delta_count = 0;
    for (const auto& shape : deltas_by_name) {
      if (std::find(names.begin(), names.end(), shape.first) == names.end()) continue;
      double max_length = 0;
      for (const auto& row : shape.second) max_length = std::max(max_length, compute_length(row.second));
      for (const auto& row : shape.second) {
        if (compute_length(row.second) <= noise_fraction * max_length) continue;
        shapes[shape.first].insert(row);
        moved_vertices.insert(row.first);
        delta_count++;
      }
    }
    if (shapes.empty()) return;
    const double fraction = std::min(max_vertices / static_cast<double>(moved_vertices.size()), max_deltas / delta_count);
    std::map<int, int> new_indices;
    int order = 0;
    json.add("face_mesh").open_object().add("vertices").add_array(moved_vertices, [&](int vertex) {
      // The golden ratio's multiples are evenly spread, and do not alias with the rows of a regular mesh.
      if (std::fmod(order++ * 0.6180339887, 1.0) >= fraction) return;
      new_indices.emplace(vertex, static_cast<int>(new_indices.size()));
      json.add(get_position(vertex));
    });
    json.add("shapes").open_object();
    for (const auto& shape : shapes) {
      std::vector<int> indices;
      json.add(shape.first).open_object().add("deltas").add_array(shape.second, [&](const Deltas::value_type& row) {
        if (!new_indices.count(row.first)) return;
        indices.push_back(new_indices[row.first]);
        json.add(row.second);
      });
      json.add("indices").add_array(indices).close_object();
    }
    json.close_object().close_object();
  }

 private:
  using Deltas = std::map<int, Vector>;

  static constexpr double max_vertices = 4000, max_deltas = 60000;  // About 2 MB of JSON.
  static constexpr double noise_fraction = 0.02;                    // Of a morph target's largest displacement.

  static double compute_length(Vector v) { return std::hypot(v.x, v.y, v.z); }

  std::map<std::string, Deltas> deltas_by_name;
};

}  // namespace signcast
