#include <stdlib.h>

#include "machine.h"

enum { PAGE_BYTES = 1024 };
enum { UNTOUCHED, READ, STORED };

/* For each byte: what a command did with it, and the value that it read or stored. */
struct page {
  uint64_t number;
  struct page* next;
  uint8_t state[PAGE_BYTES];
  int8_t value[PAGE_BYTES];
};

static int8_t* pointer(const struct gemsim* m, uint64_t address) {
  return (int8_t*)((uintptr_t)address + m->memory_offset);
}

static struct page* page_of(struct gemsim* m, uint64_t address) {
  const uint64_t number = address / PAGE_BYTES;
  struct page** link = &m->pages[number % PAGE_BUCKETS];
  while (*link && (*link)->number != number) link = &(*link)->next;
  if (!*link) {
    *link = gemsim_allocate(sizeof **link);
    (*link)->number = number;
    m->is_busy = 1;
  }
  return *link;
}

static void require_unchanged(struct gemsim* m, uint64_t address, int8_t value) {
  REQUIRE(m, *pointer(m, address) == value, "a fence is missing: the core changed %#llx, which a command reads",
          (unsigned long long)address);
}

int8_t gemsim_read8(struct gemsim* m, uint64_t address) {
  struct page* page = page_of(m, address);
  const size_t at = address % PAGE_BYTES;
  REQUIRE(m, page->state[at] != STORED, "a fence is missing: a command reads %#llx, which another stores",
          (unsigned long long)address);
  if (page->state[at] == READ) require_unchanged(m, address, page->value[at]);
  page->state[at] = READ;
  ++m->counts.bytes_in;
  return page->value[at] = *pointer(m, address);
}

void gemsim_write8(struct gemsim* m, uint64_t address, int8_t value) {
  struct page* page = page_of(m, address);
  const size_t at = address % PAGE_BYTES;
  if (page->state[at] == READ) require_unchanged(m, address, page->value[at]);
  page->state[at] = STORED;
  page->value[at] = value;
  ++m->counts.bytes_out;
}

int32_t gemsim_read32(struct gemsim* m, uint64_t address) {
  uint32_t value = 0;
  for (int k = 0; k < 4; ++k) value |= (uint32_t)(uint8_t)gemsim_read8(m, address + k) << 8 * k;
  return (int32_t)value;
}

void gemsim_write32(struct gemsim* m, uint64_t address, int32_t value) {
  for (int k = 0; k < 4; ++k) gemsim_write8(m, address + k, (int8_t)((uint32_t)value >> 8 * k));
}

void gemsim_settle_memory(struct gemsim* m) {
  for (int bucket = 0; bucket < PAGE_BUCKETS; ++bucket) {
    for (const struct page* page = m->pages[bucket]; page; page = page->next) {
      for (size_t at = 0; at < PAGE_BYTES; ++at) {
        const uint64_t address = page->number * PAGE_BYTES + at;
        if (page->state[at] == READ) require_unchanged(m, address, page->value[at]);
        if (page->state[at] == STORED) *pointer(m, address) = page->value[at];
      }
    }
  }
  gemsim_free_pages(m);
}

void gemsim_free_pages(struct gemsim* m) {
  for (int bucket = 0; bucket < PAGE_BUCKETS; ++bucket) {
    while (m->pages[bucket]) {
      struct page* page = m->pages[bucket];
      m->pages[bucket] = page->next;
      free(page);
    }
  }
  m->is_busy = 0;
}
