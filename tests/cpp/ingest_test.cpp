#include <gtest/gtest.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <random>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "ingest/edge_sorter.h"
#include "ingest/id_map.h"
#include "ingest/plain_text.h"

namespace hopstore::ingest {
namespace {

std::shared_ptr<Allowance> allowance_of(std::int64_t bytes) {
  return std::make_shared<Allowance>(std::filesystem::temp_directory_path(), bytes);
}

// Destination, time, source, id and payload.
using PlainEdge =
    std::tuple<std::uint32_t, std::int64_t, std::uint32_t, std::int64_t, std::uint8_t>;

std::vector<PlainEdge> drained(EdgeSorter& sorter) {
  std::vector<PlainEdge> edges;
  sorter.drain([&](const SortedEdges& part) {
    std::int64_t at = 0;
    for (std::int64_t node = 0; node < part.nodes.size(); ++node) {
      for (std::uint32_t i = 0; i < part.degrees.values<std::uint32_t>()[node]; ++i, ++at) {
        edges.emplace_back(part.nodes.values<std::uint32_t>()[node],
                           part.times.size() > 0 ? part.times.values<std::int64_t>()[at] : 0,
                           part.sources.values<std::uint32_t>()[at],
                           part.ids.values<std::uint32_t>()[at],
                           part.payload.values<std::uint8_t>()[at]);
      }
    }
  });
  return edges;
}

TEST(EdgeSorter, EqualsAStableSortInAnyMemory) {
  for (int seed = 0; seed < 24; ++seed) {
    std::mt19937_64 random(seed);
    const SortOptions options{seed % 3 == 0 ? 1 << 20 : 2000, seed % 2 == 1, 1, seed % 4 >= 2};
    // A hub, some neighbours of it, and nodes all over the range.
    const auto node = [&] {
      return static_cast<std::uint32_t>(random() >> (42 + random() % 4 * 7));
    };
    EdgeSorter sorter(allowance_of(1 << 20), options);
    std::vector<PlainEdge> expected;
    std::set<std::pair<std::uint32_t, std::uint32_t>> pairs;
    std::int64_t repeats = 0;
    for (std::int64_t id = 0; id < 300; ++id) {
      const std::uint32_t source = node();
      const std::uint32_t target = node();
      const std::int64_t time = static_cast<std::int64_t>(random()) >> (random() % 2 * 62);
      const auto payload = static_cast<std::uint8_t>(id);
      sorter.add({{&source, 1}, {&target, 1}, {&time, options.has_times ? 1U : 0U}, {&payload, 1}});
      const bool is_new = pairs.emplace(source, target).second;
      if (options.undirected) pairs.emplace(target, source);
      repeats += is_new ? 0 : 1;
      if (!is_new && options.undirected && !options.has_times) continue;
      expected.emplace_back(target, options.has_times ? time : 0, source, id, payload);
      if (!options.undirected || source == target) continue;
      expected.emplace_back(source, options.has_times ? time : 0, target, id, payload);
    }
    std::ranges::stable_sort(expected, {}, [&](const PlainEdge& edge) {
      const auto [target, time, source, id, payload] = edge;
      return std::tuple(target, time, options.undirected && !options.has_times ? source : 0);
    });

    ASSERT_TRUE(drained(sorter) == expected) << seed;
    ASSERT_EQ(sorter.counts().repeats, repeats) << seed;
  }
}

TEST(IdMap, NumbersByFirstAppearanceInMemoryOrInFiles) {
  for (const std::int64_t memory : {0, 1 << 30}) {
    std::mt19937_64 random(memory);
    IdMap map(allowance_of(memory));
    std::map<std::string, std::uint32_t> expected;
    for (int i = 0; i < 6000; ++i) {
      const std::int64_t value = static_cast<std::int64_t>(random() % 1500 - 20) << (i % 3 * 20);
      const std::string text = (i % 5 == 0 ? "0" : "") + std::to_string(value);
      const std::array<std::int64_t, 2> offsets{0, std::ssize(text)};
      const IdColumn column = i % 5 < 2 ? IdColumn{offsets, true, text} : IdColumn{{&value, 1}};
      std::uint32_t row = 0;
      map.number({&column, 1}, false, {&row, 1});
      ASSERT_EQ(row, expected.contains(text) ? expected[text] : kNoRow);
      map.number({&column, 1}, true, {&row, 1});
      ASSERT_EQ(row, expected.emplace(text, expected.size()).first->second);
      ASSERT_EQ(map.spellings(row, 0).bytes, text);
    }
  }
}

TEST(PlainText, TakesAnIntegerOnlyAsItWouldBePrinted) {
  std::mt19937_64 random(0);
  for (int i = 0; i < 20'000; ++i) {
    std::string field(random() % 10, ' ');
    for (char& each : field) each = "0123456789019-+:/\xfa"[random() % (i % 2 == 0 ? 13 : 18)];
    const std::string line = field + (i % 4 < 2 ? ",passed over\n" : ",\n");
    const std::vector<char> exact(line.begin(), line.end());  // So that ASan sees a read beyond it.
    std::int64_t value = -1;
    const bool parsed =
        parse_plain({exact.data(), exact.size()}, ',', "i-", {&value, DType::kInt64, {1, 1}},
                    {nullptr, DType::kFloat64, {1, 0}});
    const std::int64_t expected = std::strtoll(field.c_str(), nullptr, 10);
    ASSERT_EQ(parsed, std::to_string(expected) == field) << field;
    ASSERT_TRUE(!parsed || value == expected) << field;
  }
}

}  // namespace
}  // namespace hopstore::ingest
