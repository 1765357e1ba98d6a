// How one call runs a plan: its segments, and how a batch is cut into tasks.
//
// A segment is a run of stages that a group of images goes through alone. Most networks are one.
// A wide dense layer, whose weights are too many to read once for each group, ends a segment and is
// multiplied over the whole batch (wide.h). Its activation begins the next segment.
#pragma once

#include <algorithm>
#include <vector>

#include "cpu/kernels.h"
#include "cpu/profile.h"
#include "cpu/team.h"
#include "cpu/workspace.h"

namespace pylenet::cpu {

struct Segment {
  Plan plan;
  int first;  // the place of its first stage in the whole plan
  double image_cost;
  bool packs;
  Workspace single, packed;

  int first_learner() const {
    int i = 0;
    while (i < plan.count && !plan.stages[i].learns()) ++i;
    return i;
  }
};

// Images [first, first + count) of a round: one packed group, or single images one after another.
struct Task {
  int first, count, width;
};

// The cut depends on the batch alone, never on the threads, so neither do the results.
class Tasks {
 public:
  Tasks(const Segment& segment, int lanes, int images)
      : lanes_(lanes),
        images_(images),
        packed_(segment.packs ? packed_groups(lanes, images, segment.image_cost) : 0) {
    const int singles = greater(images - packed_ * lanes_, 0);
    singles_each_ = greater(ceil_div(singles, kMostSingleTasks), 1);
    count_ = packed_ + ceil_div(singles, singles_each_);
  }

  static int fewest_packed(int lanes) { return ceil_div(3 * lanes, 8); }

  // A group that would be half empty goes as single images, which threads can share. If there is
  // too little work to share, it must be emptier still.
  static int packed_groups(int lanes, int images, double image_cost) {
    const int least = images * image_cost > kParallelCost ? lanes / 2 + 1 : fewest_packed(lanes);
    return (images + lanes - least) / lanes;
  }

  int count() const { return count_; }

  Task operator[](int i) const {
    if (i < packed_) return {i * lanes_, lesser(lanes_, images_ - i * lanes_), lanes_};
    const int first = packed_ * lanes_ + (i - packed_) * singles_each_;
    return {first, lesser(singles_each_, images_ - first), 1};
  }

 private:
  static constexpr int kMostSingleTasks = 16;
  int lanes_, images_, packed_, singles_each_, count_;
};

// What all the groups of one call have in common.
class Network {
 public:
  const Plan& plan;
  const Kernels& kernels = cpu::kernels();
  const float* params;
  const float* squared_params;  // if given, the backward pass takes second derivatives
  const Images& images;
  bool training;
  Noise noise = {};
  Profile profile = {};
  std::vector<Segment> segments;

  Network(const Plan& plan, const float* params, const Images& images, int batch, bool training,
          const float* squared_params = nullptr)
      : plan(plan),
        params(params),
        squared_params(squared_params),
        images(images),
        training(training),
        batch_(batch) {
    const Stage* start = plan.stages;
    int first = 0;
    for (int i = 0; i < plan.count; ++i) {
      if (!is_wide(plan.stages[i])) continue;
      if (stages_.empty()) {
        stages_.assign(plan.stages, plan.stages + plan.count);
        stages_.push_back(passing_on(plan.stages[0].in));  // for a wide first layer's input
        start = stages_.data();
      }
      i ? add_segment(start + first, first, i - first) : add_segment(&stages_.back(), 0, 1);
      stages_[i] = passing_on(plan.stages[i].mid);
      stages_[i].activation = plan.stages[i].activation, stages_[i].curve = plan.stages[i].curve;
      first = i;
    }
    add_segment(start + first, first, plan.count - first);
  }

  Network(const Network&) = delete;

  int last() const { return int(segments.size()) - 1; }

  // The wide layer that follows a segment.
  int wide_after(int segment) const { return segments[segment + 1].first; }

  // Whether this stage is a wide layer.
  bool ends_segment(int stage) const {
    for (int s = 0; s < last(); ++s) {
      if (wide_after(s) == stage) return true;
    }
    return false;
  }

 private:
  static constexpr Index kMostPackedValues = 1 << 19;

  static Stage passing_on(Shape shape) {
    Stage s = {};
    s.in = s.mid = s.out = shape;
    return s;
  }

  static Index values(const Stage* begin, const Stage* end) {
    Index count = 0;
    for (const Stage* s = begin; s < end; ++s) count += s->padded_inputs() + s->mid.size();
    return count;
  }

  // Packing pays where there are weights to share, and while a group's maps are not huge.
  bool packs(const Plan& part) const {
    const Stage* const end = part.stages + part.count;
    return std::any_of(part.stages, end, [](const Stage& s) { return s.parameters() > 0; }) &&
           values(part.stages, end) <= kMostPackedValues &&
           batch_ >= Tasks::fewest_packed(kernels.lanes);
  }

  // Packed groups that only predict read any weights quickly enough. Otherwise weights are better
  // shared out if they overflow a core's cache, or if they are most of the work of several images.
  // Training then keeps every image's activations until the backward pass, unless they are huge.
  bool is_wide(const Stage& s) const {
    if (s.op != Op::dense || squared_params || s.parameters() < 1 << 16) return false;
    if (!training && batch_ > kernels.lanes * 3 / 2 && packs(plan)) return false;
    const Index kept = training ? values(plan.stages, &s) : 0;
    if (kept > greater<Index>(s.parameters(), kMostPackedValues)) return false;
    return s.parameters() >= kCachedFloats ||
           (batch_ > 1 && 2.0 * s.parameters() > plan.image_cost());
  }

  void add_segment(const Stage* stages, int first, int count) {
    const Plan part = {stages, count, plan.parameters};
    const bool packs = this->packs(part);
    const Warp warp = segments.empty() ? images.warp : Warp{};
    segments.push_back({part, first, part.image_cost(), packs,
                        Workspace(part, kernels, warp, 1, training),
                        Workspace(part, kernels, warp, packs ? kernels.lanes : 0, training)});
  }

  int batch_;
  std::vector<Stage> stages_;  // the plan's, with only its activation left of each wide layer
};

}  // namespace pylenet::cpu
