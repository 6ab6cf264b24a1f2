// Engine-independent vectors and quaternions, in Unreal's axes and centimetres. Only the wire format differs.
#pragma once

#include <cmath>

namespace signcast {

struct Vector {
  double x = 0, y = 0, z = 0;
};
struct Rotation {
  double x = 0, y = 0, z = 0, w = 1;
};

inline Vector operator-(Vector a, Vector b) { return {a.x - b.x, a.y - b.y, a.z - b.z}; }

inline Rotation operator*(Rotation a, Rotation b) {
  return {a.w * b.x + a.x * b.w + a.y * b.z - a.z * b.y, a.w * b.y - a.x * b.z + a.y * b.w + a.z * b.x,
          a.w * b.z + a.x * b.y - a.y * b.x + a.z * b.w, a.w * b.w - a.x * b.x - a.y * b.y - a.z * b.z};
}

inline Rotation inverse(Rotation q) { return {-q.x, -q.y, -q.z, q.w}; }

inline Vector rotate(Rotation q, Vector v) {
  const Rotation rotated = q * Rotation{v.x, v.y, v.z, 0} * inverse(q);
  return {rotated.x, rotated.y, rotated.z};
}

// Converts between Unreal's left-handed axes and the protocol's right-handed axes, in either direction, by mirroring Y.
// The server detects the up axis and the unit.
inline Vector flip(Vector v) { return {v.x, -v.y, v.z}; }
inline Rotation flip(Rotation q) { return {-q.x, q.y, -q.z, q.w}; }

inline double lerp(double a, double b, double fraction) { return a + (b - a) * fraction; }

inline Vector lerp(Vector a, Vector b, double fraction) {
  return {lerp(a.x, b.x, fraction), lerp(a.y, b.y, fraction), lerp(a.z, b.z, fraction)};
}

// Adjacent frames differ so little that a normalized lerp approximates slerp.
inline Rotation lerp(Rotation a, Rotation b, double fraction) {
  const double sign = (inverse(a) * b).w < 0 ? -1 : 1;
  const Rotation q{lerp(a.x, sign * b.x, fraction), lerp(a.y, sign * b.y, fraction), lerp(a.z, sign * b.z, fraction),
                   lerp(a.w, sign * b.w, fraction)};
  const double norm = std::sqrt((inverse(q) * q).w);
  return {q.x / norm, q.y / norm, q.z / norm, q.w / norm};
}

}  // namespace signcast
