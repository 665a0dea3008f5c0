#pragma once

#include <initializer_list>
#include <vector>

namespace convmill {

template <class Item>
std::vector<Item> concatenated(std::initializer_list<std::vector<Item>> lists) {
  std::vector<Item> all;
  for (const std::vector<Item>& list : lists) all.insert(all.end(), list.begin(), list.end());
  return all;
}

}  // namespace convmill
