// An output frame, in Unreal's axes.
#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <vector>

#include "Geometry.h"

namespace signcast {

struct Frame {
  std::string state;
  double time = 0;  // seconds on the source's clock
  double latency_ms = 0;
  Vector root;                      // the position of the hips, in component space
  std::vector<Rotation> rotations;  // local
  std::vector<double> face;

  // Decodes `size` bytes at `data`. Returns false, leaving this frame unchanged, if they are not a valid frame.
  bool decode(const std::uint8_t* data, std::size_t size) {
    static const char* const state_names[] = {"waiting", "live", "stalled", "resting", "resuming"};
    constexpr std::size_t frame_kind = 2, header_bytes = 20;
    if (size < header_bytes || data[0] != frame_kind || data[1] > 4) return false;
    const std::size_t joint_count = read_number<std::uint16_t>(data + 2),
                      weight_count = read_number<std::uint16_t>(data + 4);
    if (size != header_bytes + 4 * (3 + 4 * joint_count + weight_count)) return false;
    const auto read_float = [&](std::size_t index) -> double {
      return read_number<float>(data + header_bytes + 4 * index);
    };
    state = state_names[data[1]];
    time = read_number<double>(data + 8);
    latency_ms = read_number<float>(data + 16);
    root = flip(Vector{read_float(0), read_float(1), read_float(2)});
    rotations.resize(joint_count);
    for (std::size_t i = 0, offset = 3; i < joint_count; i++, offset += 4)
      rotations[i] =
          flip(Rotation{read_float(offset), read_float(offset + 1), read_float(offset + 2), read_float(offset + 3)});
    face.resize(weight_count);
    for (std::size_t i = 0; i < weight_count; i++) face[i] = read_float(3 + 4 * joint_count + i);
    return true;
  }

  // Sets this frame to the interpolation from `start` (`fraction` 0) to `end` (1).
  void interpolate(const Frame& start, const Frame& end, double fraction) {
    *this = end;
    if (start.rotations.size() != rotations.size() || start.face.size() != face.size()) return;
    time = lerp(start.time, time, fraction);
    root = lerp(start.root, root, fraction);
    for (std::size_t i = 0; i < rotations.size(); i++) rotations[i] = lerp(start.rotations[i], rotations[i], fraction);
    for (std::size_t i = 0; i < face.size(); i++) face[i] = lerp(start.face[i], face[i], fraction);
  }

 private:
  // Every platform that Unreal runs on is little-endian.
  template <class Number>
  static Number read_number(const std::uint8_t* data) {
    Number number;
    std::memcpy(&number, data, sizeof number);
    return number;
  }
};

}  // namespace signcast
