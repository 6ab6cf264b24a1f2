// Parses the text of a timecode marker.
#pragma once

#include <optional>
#include <sstream>
#include <string>

namespace signcast {

struct Timecode {
  int hours = 0, minutes = 0, seconds = 0, frames = 0;
  bool is_drop_frame = false;
};

// Parses HH:MM:SS:FF, or HH:MM:SS;FF for drop-frame timecode. Returns nullopt for any other `text`.
inline std::optional<Timecode> parse_timecode(const std::string& text) {
  std::istringstream stream(text);
  Timecode timecode;
  char hour_separator = 0, minute_separator = 0, frame_separator = 0;
  if (!(stream >> timecode.hours >> hour_separator >> timecode.minutes >> minute_separator >> timecode.seconds >>
        frame_separator >> timecode.frames))
    return std::nullopt;
  if (hour_separator != ':' || minute_separator != ':' || (frame_separator != ':' && frame_separator != ';'))
    return std::nullopt;
  timecode.is_drop_frame = frame_separator == ';';
  return timecode;
}

}  // namespace signcast
