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
ROWS_FOR_SPARSE = 20
"""With this many rows to a column, a choice of a few among very many is no longer luck."""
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

# Networks

FEWEST_NETWORK_ROWS = 60
"""With fewer training rows, validation could not tell a good network from a lucky one."""
MOST_CURVE_OUTPUTS = 8
"""Curves are fitted to one class at a time, so more classes than this get a network alone."""
FAR_AHEAD = 0.05
"""Curves stop growing once a network leads by this share, and by more than their last step."""
FAR_BEHIND = 0.1
"""A network stops shrinking once that has cost this share."""
SHARES = (0.25, 0.5, 0.75)
"""The network's shares of a blend. The error is flat near the best, so three find it."""
BLEND_SIGMAS, BLEND_GAIN = 1.0, 0.01
"""A blend must beat the network alone by this much. The final network gains more from the
held-out rows than curves do, and moving its mixtures blurs their peaks."""
SURPRISE_GAIN = 0.004
"""A column or an index also stays if it adds this much to a row's log likelihood, beyond chance."""

# Importance

MOST_REMOVED = 40
"""Importance costs a refit, so it is measured for this many of the most useful predictors."""
NEAR_DUPLICATE = 0.95
"""Predictors that correlate beyond this stand in for each other, and are also removed together."""
