// A playout buffer that removes jitter. Times are in seconds on the caller's clock.
#pragma once

#include <algorithm>
#include <deque>
#include <limits>

#include "Frame.h"

namespace signcast {

// Buffers recent frames and interpolates them at any display rate.
class Playout {
 public:
  void clear() { frames.clear(); }

  // Buffers `frame`, which arrived at `now`, and returns its due time: the estimated arrival time without jitter.
  double add(const Frame& frame, double now) {
    const double transit_time = now - frame.time, drift = transit_time - clock_offset;
    clock_offset = std::abs(drift) < clock_jump_seconds ? clock_offset + drift * offset_smoothing_factor : transit_time;
    frames.push_back(
        {frames.empty() ? frame.time + clock_offset : std::max(frame.time + clock_offset, frames.back().due_time),
         frame});
    if (frames.size() > max_frames) frames.pop_front();
    return frames.back().due_time;
  }

  // Writes the frame interpolated at `timestamp` into `result`. Returns false if the buffer is empty.
  bool sample(double timestamp, Frame& result) const {
    if (frames.empty()) return false;
    const auto next = std::find_if(frames.begin(), frames.end(),
                                   [&](const ScheduledFrame& scheduled) { return scheduled.due_time > timestamp; });
    if (next == frames.begin() || next == frames.end()) {
      result = (next == frames.end() ? frames.back() : frames.front()).frame;
    } else {
      result.interpolate(next[-1].frame, next->frame,
                         (timestamp - next[-1].due_time) / (next->due_time - next[-1].due_time));
    }
    return true;
  }

 private:
  struct ScheduledFrame {
    double due_time;
    Frame frame;
  };

  static constexpr std::size_t max_frames = 16;
  static constexpr double offset_smoothing_factor = 0.05, clock_jump_seconds = 0.25;
  std::deque<ScheduledFrame> frames;
  double clock_offset = std::numeric_limits<double>::max();
};

}  // namespace signcast
