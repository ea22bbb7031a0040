// Feeds the table splitter scraps of tables, for the sanitizers to watch. tests/data compares its
// results with the csv module's.
#include "engine_checks.h"
#include "text/rows.h"

using namespace pycrust::text;

int main() {
  const char* const scraps[] = {"1",  "25", "-",  ".",  ",",
                                ",",  "\n", "\n", "\"", " ",
                                "\t", "e",  "x",  "#",  "99999999999999999999"};
  const char* const roles[] = {"n", "t", "nb", "t-n"};
  std::mt19937 random;
  int accepted = 0;
  for (int turn = 0; turn < 100'000; ++turn) {
    std::string typed;
    for (int i = random() % 12; i > 0; --i) typed += scraps[random() % std::size(scraps)];
    typed += '\n';
    const std::vector<char> text(typed.begin(), typed.end());  // with nothing after its end
    const Form form{", .\t"[random() % 4], ".,"[random() % 3], roles[random() % 4]};
    const auto rows = split_rows({text.data(), text.size()}, form);
    if (!rows) continue;
    ++accepted;
    const auto cells = [&](char role) {
      const auto has = [&](char own) { return own == role || own == 'b'; };
      return rows->lines.size() * std::count_if(form.roles.begin(), form.roles.end(), has);
    };
    CHECK(rows->numbers.size() == cells('n') && rows->texts.size() == cells('t'));
    CHECK(rows->height == std::count(text.begin(), text.end(), '\n'));
  }
  CHECK(accepted > 10'000);
}
