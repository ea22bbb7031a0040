// Plain decimal numbers, as float. std::from_chars would do for points alone, but the compilers of
// many devices lack it for floats.
#pragma once

#include <array>
#include <cfloat>
#include <cstdint>
#include <cstdlib>
#include <cstring>

namespace pycrust::text {

// Reads a number such as -1.5e3 at `at`, in text that ends with a line break, and returns its end.
// The value is the nearest double's nearest float. Returns null if there is no number, or if only
// longer arithmetic could tell that value.
inline const char* read_decimal(const char* at, char mark, float& out) {
  constexpr int kMostPower = 64, kExactPower = 22;
  static constexpr auto kPowers = [] {
    std::array<double, kMostPower + 1> powers{1};
    for (int i = 1; i <= kMostPower; ++i) powers[i] = 10 * powers[i - 1];
    return powers;
  }();
  const auto digit = [&] { return static_cast<unsigned>(*at - '0'); };
  const auto read_sign = [&] {
    const bool minus = *at == '-';
    at += minus | (*at == '+');
    return minus;
  };

  const bool negative = read_sign();
  const char* const start = at;
  uint64_t digits = 0;
  int64_t power = 0;
  constexpr uint64_t kFull = 1'000'000'000'000'000'000;  // later digits are dropped
  for (; digit() < 10; ++at) digits < kFull ? void(digits = 10 * digits + digit()) : void(++power);
  const bool marked = *at == mark;
  for (at += marked; digit() < 10; ++at) {
    if (digits < kFull) digits = 10 * digits + digit(), --power;
  }
  if (at == start + marked) return nullptr;
  if ((*at | 32) == 'e') {
    ++at;
    const bool small = read_sign();
    if (digit() >= 10) return nullptr;
    int exponent = 0;
    for (; digit() < 10 && exponent < 1000; ++at) exponent = 10 * exponent + digit();
    power += small ? -exponent : exponent;
  }
  if (std::abs(power) > kMostPower) return nullptr;

  const double value = power < 0 ? digits / kPowers[-power] : digits * kPowers[power];
  if (value > FLT_MAX / 2 || (value < FLT_MIN && digits)) return nullptr;
  // One operation on exact operands rounds rightly (Clinger 1990). Otherwise the last bits are in
  // doubt, which matters half way between two floats.
  uint64_t bits;
  std::memcpy(&bits, &value, sizeof bits);
  const bool exact = digits >> 53 == 0 && std::abs(power) <= kExactPower;
  if (!exact && ((bits + 64) & 0x1fffff80) == 0x10000000) return nullptr;
  out = static_cast<float>(value) * (1 - 2 * negative);
  return at;
}

}  // namespace pycrust::text
