// A character's declaration.
#pragma once

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <vector>

#include "FaceMesh.h"
#include "JsonText.h"

namespace signcast {

// Builds the declaration. Inputs are in the reference pose, in component space.
class Body {
 public:
  struct Influence {
    int joint;
    double weight;
  };

  bool use_arkit_face = false;          // Declares ARKit's 52 names instead of `face_names`.
  std::vector<std::string> face_names;  // A name that several meshes have is declared once.
  FaceMesh face_mesh;

  // Appends a joint. `parent` is the index of an earlier joint, or -1 for the root.
  void add_joint(const std::string& name, int parent, Vector position, Rotation rotation) {
    joints.push_back({name, parent, flip(position), flip(rotation)});
  }

  // Appends a vertex with its four largest `influences`, and returns its index.
  int add_vertex(Vector position, std::vector<Influence> influences) {
    // Sum duplicate joints: all the bones of a face mesh map to the head.
    std::map<int, double> weight_by_joint;
    for (const Influence& influence : influences) weight_by_joint[influence.joint] += influence.weight;
    influences.clear();
    for (const auto& sum : weight_by_joint) influences.push_back({sum.first, sum.second});
    std::sort(influences.begin(), influences.end(),
              [](const Influence& a, const Influence& b) { return a.weight > b.weight; });
    while (influences.size() > 4 || (influences.size() > 1 && influences.back().weight <= 0)) influences.pop_back();
    vertices.push_back({flip(position), influences});
    return static_cast<int>(vertices.size()) - 1;
  }

  // Appends a triangle of vertex indices in Unreal's winding order, which mirroring converts to the protocol's.
  void add_triangle(int a, int b, int c) { triangles.push_back({a, b, c}); }

  // Returns the `skeleton`, `skin`, `face` and `face_mesh` fields of a receiver hello, as a JSON object.
  std::string to_json() const {
    JsonWriter json;
    json.open_object().add("skeleton").add_array(joints, [&](const Joint& joint) {
      const Joint parent_joint = joint.parent < 0 ? Joint{} : joints[joint.parent];
      json.open_object().add_field("name", joint.name).add_field("parent", joint.parent);
      json.add_field("offset", rotate(inverse(parent_joint.rotation), joint.position - parent_joint.position));
      json.add_field("rotation", inverse(parent_joint.rotation) * joint.rotation).close_object();
    });
    if (use_arkit_face) {
      json.add_field("face", "arkit");
    } else {
      std::vector<std::string> names;
      for (const std::string& name : face_names) {
        const bool is_duplicate = std::find(names.begin(), names.end(), name) != names.end();
        if (!is_duplicate && names.size() < max_face_names) names.push_back(name);
      }
      json.add("face").add_array(names);
      face_mesh.write_field(json, names, [&](int vertex) { return vertices[vertex].position; });
    }
    if (!triangles.empty()) write_skin(json.add("skin"));
    return json.close_object().to_string();
  }

 private:
  struct Joint {
    std::string name;
    int parent = -1;
    Vector position;
    Rotation rotation;
  };
  struct Vertex {
    Vector position;
    std::vector<Influence> influences;
  };
  using Triple = std::array<int, 3>;

  static constexpr std::size_t max_vertices = 50000, max_face_names = 256;
  // Grid cell sizes, as fractions of the body size. The smallest only welds seams.
  static constexpr double weld_cell_fraction = 1e-5, min_decimation_cell_fraction = 1e-3;

  // Writes the skin, decimated by vertex clustering on the finest grid that leaves at most `max_vertices`.
  void write_skin(JsonWriter& json) const {
    double body_size = 1e-9;
    for (const Vertex& vertex : vertices)
      body_size = std::max(body_size, std::hypot(vertex.position.x, vertex.position.y, vertex.position.z));
    std::vector<const Vertex*> retained_vertices;
    std::vector<int> remapped_indices;
    for (double cell_fraction = weld_cell_fraction;
         retained_vertices.empty() || retained_vertices.size() > max_vertices;
         cell_fraction = std::max(cell_fraction * 1.3, min_decimation_cell_fraction)) {
      const auto quantize = [&](double length) {
        return static_cast<int>(std::floor(length / (cell_fraction * body_size)));
      };
      std::map<Triple, int> index_by_cell;
      retained_vertices.clear();
      remapped_indices.clear();
      for (const Vertex& vertex : vertices) {
        const auto insertion = index_by_cell.emplace(
            Triple{quantize(vertex.position.x), quantize(vertex.position.y), quantize(vertex.position.z)},
            static_cast<int>(retained_vertices.size()));
        if (insertion.second) retained_vertices.push_back(&vertex);
        remapped_indices.push_back(insertion.first->second);
      }
    }
    std::set<std::set<int>> seen_triangles;
    json.open_object().add("triangles").add_array(triangles, [&](const Triple& triangle) {
      const Triple corners{remapped_indices[triangle[0]], remapped_indices[triangle[1]], remapped_indices[triangle[2]]};
      const std::set<int> distinct(corners.begin(), corners.end());
      if (distinct.size() == 3 && seen_triangles.insert(distinct).second) json.add_array(corners);
    });
    json.add("vertices").add_array(retained_vertices, [&](const Vertex* vertex) { json.add(vertex->position); });
    json.add("joints").add_array(retained_vertices, [&](const Vertex* vertex) {
      json.add_array(vertex->influences, [&](const Influence& influence) { json.add(influence.joint); });
    });
    json.add("weights").add_array(retained_vertices, [&](const Vertex* vertex) {
      json.add_array(vertex->influences,
                     [&](const Influence& influence) { json.add(std::round(influence.weight * 1000) / 1000); });
    });
    json.close_object();
  }

  std::vector<Joint> joints;
  std::vector<Vertex> vertices;
  std::vector<Triple> triangles;
};

}  // namespace signcast
