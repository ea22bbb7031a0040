// Splits a block of a table's lines as Python's csv module would, if they are all plain rows.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace pycrust::text {

struct Form {
  char separator;          // a space stands for any run of blanks
  char decimal;            // the mark, or 0 if any would be unclear
  std::string_view roles;  // for each column: 'n' a number, 't' text, 'b' both, or '-' neither
};

struct Rows {
  std::vector<float> numbers;      // row by row; 0 for the odd ones
  std::vector<std::string> words;  // the cells that the next two refer to, seldom one twice
  std::vector<int32_t> texts;      // row by row
  std::vector<int32_t> odd;        // for each cell that is no plain number: its place, and its word
  std::vector<int32_t> lines;      // on which each row ends, from 1
  int32_t height = 0;              // lines in all
  int64_t last = 0;                // the byte at which the last row starts
};

// `text` ends with a line break. Returns nothing for a block with a short or long row, a comment,
// a stray quote or a NUL, which are left to that module.
std::optional<Rows> split_rows(std::string_view text, const Form& form);

}  // namespace pycrust::text
