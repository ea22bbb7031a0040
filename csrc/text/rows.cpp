#include "text/rows.h"

#include <algorithm>
#include <functional>

#include "text/decimal.h"

namespace pycrust::text {
namespace {

constexpr int64_t kLongestCell = 1 << 17;  // the csv module's limit

struct Unusual {};

void decline(bool unusual) {
  if (unusual) throw Unusual();
}

class Splitter {
 public:
  Splitter(std::string_view text, const Form& form)
      : text_(text), form_(form), blanks_(form.separator == ' '), at_(text.data()) {}

  Rows run() {
    for (; at_ < text_.data() + text_.size(); ++at_, ++rows_.height) {
      const char* start = at_;
      if (skip_empty()) continue;
      read_row();
      rows_.lines.push_back(rows_.height + 1);
      rows_.last = start - text_.data();
    }
    return std::move(rows_);
  }

 private:
  bool separates(char c) const { return c == form_.separator || (blanks_ && c == '\t'); }
  bool ends_cell(char c) const { return c == '\n' || separates(c); }

  void skip_padding() {
    while (*at_ == ' ' || (blanks_ && *at_ == '\t')) ++at_;
  }

  // Moves to the line's end, if only empty cells come before that.
  bool skip_empty() {
    const char* end = at_;
    while (*end == ' ' || *end == '\t' || *end == form_.separator) ++end;
    if (*end == '\n') at_ = end;
    return *end == '\n';
  }

  void read_row() {
    const int64_t width = form_.roles.size();
    skip_padding();
    const char first = at_[*at_ == '"'];
    const bool may_be_comment = first == '#' || first == '`';
    decline(may_be_comment && (width == 1 || blanks_));
    for (int64_t column = 0; column < width; ++column) {
      if (column) decline(*at_++ == '\n');
      skip_padding();
      decline(blanks_ && *at_ == '\n');
      read_cell(form_.roles[column]);
    }
    decline(*at_ != '\n' && (may_be_comment || !skip_empty()));
  }

  void read_cell(char role) {
    float number = 0;
    if (role == 'n') {  // as nearly all cells are
      const char* end = read_decimal(at_, bare_decimal_, number);
      if (end && ends_cell(*end) && end - at_ < kLongestCell) {
        at_ = end;
        return rows_.numbers.push_back(number);
      }
    }
    const bool quoted = *at_ == '"';
    const std::string_view cell = quoted ? read_quoted() : read_bare();
    decline(cell.size() >= kLongestCell);
    if (role == 't' || role == 'b') rows_.texts.push_back(word(cell, quoted));
    if (role != 'n' && role != 'b') return;
    const char* end = read_decimal(cell.data(), quoted ? form_.decimal : bare_decimal_, number);
    if (!end || cell.find_first_not_of(' ', end - cell.data()) != cell.npos) {
      rows_.odd.insert(rows_.odd.end(), {int32_t(rows_.numbers.size()), word(cell, quoted)});
    }
    rows_.numbers.push_back(number);
  }

  std::string_view read_bare() {
    const char* start = at_;
    while (!ends_cell(*at_)) ++at_;
    return {start, size_t(at_ - start)};
  }

  // What stands between the quotes, with any inner ones still doubled.
  std::string_view read_quoted() {
    const char* start = ++at_;
    // A quote that was left open swallows whole rows, with their separators.
    const int64_t row_separators = std::max<int64_t>(form_.roles.size() - 1, 1);
    for (int64_t breaks = 0, swallowed = 0; *at_ != '"' || *++at_ == '"'; ++at_) {
      decline(blanks_ && (*at_ == '\n' || *at_ == '\t'));
      if (*at_ == '\n') decline(at_ == &text_.back()), ++breaks, ++rows_.height;
      if (breaks && *at_ == form_.separator) decline(++swallowed == row_separators);
    }
    decline(!ends_cell(*at_));
    return {start, size_t(at_ - 1 - start)};
  }

  // Equal cells mostly share a word: each slot remembers the last one with its hash.
  int32_t word(std::string_view cell, bool quoted) {
    auto& words = rows_.words;
    const bool escaped = quoted && cell.find('"') != cell.npos;
    if (escaped) {
      unescaped_.clear();
      for (size_t i = 0; i < cell.size(); i += 1 + (cell[i] == '"')) unescaped_ += cell[i];
      cell = unescaped_;
    }
    int32_t& slot = slots_[std::hash<std::string_view>()(cell) % kSlots];
    if (!slot || words[slot - 1] != cell) words.emplace_back(cell), slot = words.size();
    return slot - 1;
  }

  static constexpr size_t kSlots = 1 << 14;
  const std::string_view text_;
  const Form form_;
  const bool blanks_;
  const char bare_decimal_ = form_.decimal == form_.separator ? 0 : form_.decimal;
  const char* at_;
  Rows rows_;
  std::string unescaped_;
  std::vector<int32_t> slots_ = std::vector<int32_t>(kSlots);
};

}  // namespace

std::optional<Rows> split_rows(std::string_view text, const Form& form) {
  // Such a separator could be taken for a part of a number, or of the table's other marks.
  constexpr std::string_view kMeaningful = "0123456789+-eE\"\n\r";
  try {
    decline(text.empty() || text.back() != '\n' || text.size() > INT32_MAX || form.roles.empty());
    decline(text.find('\0') != text.npos || text.find('\r') != text.npos);
    decline(kMeaningful.find(form.separator) != text.npos ||
            (form.decimal && form.decimal != '.' && form.decimal != ','));
    return Splitter(text, form).run();
  } catch (const Unusual&) {
    return {};
  }
}

}  // namespace pycrust::text
