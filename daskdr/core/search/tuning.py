"""The tuned numbers that decide among candidates, each with its reason.

A share is a fraction of the mean squared error, and sigmas are standard errors of a difference.
"""

# Ties

NEGLIGIBLE = 0.004
"""A gain of less than this share is not worth a more complex model."""
MOST_TIE, TIE_ROWS = 0.008, 0.7
"""A simpler model may lose one standard error, but no more than this share plus these rows' worth
of error. Without the cap, a noisy comparison would give up real accuracy."""
CLEAR_SIGMAS = 1.5
"""One of many curved or sparse models often wins by luck, so it must win by this much."""
OUTLIER = 2.5
"""Residuals beyond this many times the least RMSE count by size, so that no one row decides."""

# Findings

FINDING_SIGMAS, FINDING_ROWS = 2.0, 5.0
"""A finding beats the mean by these sigmas and by these rows' worth of error."""
RANK_SIGMAS = 2 * FINDING_SIGMAS
"""A correlation stands out twice as far as the fall in error that it brings."""
OVERWHELMING = 0.9
"""Removing this share of the error is a finding, however few the rows or groups."""

# Growth

FIRST_MARGIN, MARGIN_DECAY = 0.5, 5
"""Candidates that trail the best by one sigma and a margin are dropped. Early rankings are
unreliable, so the margin starts at this share and shrinks by this factor with each index."""
PATIENCE = 2
"""Growth ends after this many steps without a gain. An interaction shows only at the second."""
OBLIQUE_CURVES = (3, 9, 16)
"""The numbers of extra curves that are tried. Each step costs a fit, so the steps are few."""
ROWS_PER_CURVE = 30
"""With fewer rows to a curve, more curves only fit noise."""
SPLINES_PER_INDEX = 80
"""Only the many knots of an oscillation come to this, and a step costs its square."""
NEAR, MOST_REGROWN, REGROWTH = 0.2, 10, 3
"""A model that loses less than this share by giving up an index gets these further curves to make
up for it, unless it has that many already."""

# Knots

MOST_SHARPENED, SHARPENING_MARGIN = 7, 0.5
"""Finer knots are tried for models of up to these curves that are within this share of the best.
Larger or poorer models lack something else."""
ROWS_PER_SPLINE, MOST_SPLINES = 20, 100
"""Knots are doubled only below these limits, which bound the noise and the time."""
SHARPENING_GAIN = 0.02
"""Knots are doubled again only if the last doubling gained this share, and one sigma."""

# Kernel links

MOST_NEIGHBORS, NEIGHBORS_PER_INDEX = 600, 1.5
"""The widest window has the rate-optimal number of rows, up to this cost, and this many times
more for each further index, which adds a slope to estimate."""
WINDOW_DIVISORS = (9, 3, 1)
"""The error is flat near the best window, so three widths find it."""
BLEND_SIGMAS = 0.5
"""A blend seldom loses, so it is kept unless one link beats it by these sigmas."""
NEIGHBOR_GROWTH = 0.4
"""The best number of neighbours grows about as this power of the number of rows."""
