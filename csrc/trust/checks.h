// Two questions that the noise model cannot answer, since the labels give no hint of them.
#pragma once

#include "trust/evidence.h"

namespace pycrust::trust {

// The rows that lie far from all others, by the measure of their class. `support` is each label's
// chance by the evidence alone.
std::vector<int64_t> find_outliers(const Evidence& evidence, const Lists& members,
                                   const std::vector<Chances>& support, cpu::Team team);

// Corrects each label's `log_odds` of being wrong for what the model behind evidence.shaped has
// learned by heart. Returns Verdict::memorised.
double expose_memorised(const Evidence& evidence, const Lists& members,
                        const std::vector<Shortlist>& lists, std::vector<double>& log_odds,
                        const Algebra& algebra);

}  // namespace pycrust::trust
