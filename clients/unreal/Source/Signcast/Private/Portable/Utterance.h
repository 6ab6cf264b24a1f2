// An utterance's grammar controls. The server validates their values.
#pragma once

#include <optional>
#include <vector>

#include "JsonText.h"

namespace signcast {

// A sign with its own controls, or a pause if `gloss` is empty.
struct GlossSpec {
  std::string gloss;
  double speed = 1, hold_seconds = 0, pause_seconds = 0;
  int repeat_count = 1;
  std::string side;              // "left", "right", or empty
  std::optional<Vector> offset;  // Replaces `side`. Centimetres: X is forward, Y the signer's right and Z up.
  std::vector<std::string> visemes;

  // Writes this item of `glosses`, without the fields that have their default.
  void write(JsonWriter& json) const {
    json.open_object();
    if (!gloss.empty()) json.add_field("gloss", gloss);
    if (gloss.empty() || pause_seconds != 0) json.add_field("pause", pause_seconds);
    if (speed != 1) json.add_field("speed", speed);
    if (hold_seconds != 0) json.add_field("hold", hold_seconds);
    if (repeat_count != 1) json.add_field("repeat", repeat_count);
    if (offset) json.add_field("place", Vector{-offset->y / 100, offset->z / 100, offset->x / 100});
    if (!offset && !side.empty()) json.add_field("place", side);
    if (!visemes.empty()) json.add("visemes").add_array(visemes);
    json.close_object();
  }
};

// Non-manual marking of the items with indices `start` to `end`, both inclusive. An empty string selects no movement.
struct GrammarSpan {
  int start = 0, end = 0;
  double brows = 0;
  std::string head, trunk, gaze;

  // Writes this item of `spans`, without the fields that have their default.
  void write(JsonWriter& json) const {
    json.open_object().add_field("start", start).add_field("end", end);
    if (brows != 0) json.add_field("brows", brows);
    if (!head.empty()) json.add_field("head", head);
    if (!trunk.empty()) json.add_field("trunk", trunk);
    if (!gaze.empty()) json.add_field("gaze", gaze);
    json.close_object();
  }
};

}  // namespace signcast
