"""A Numba implementation of randomForestSRC that grows the same trees as R from the same seed.

Modules, and the behaviour of R that each reproduces:

engine          The entry point. Allocates memory and distributes trees over threads.
streams         Each tree has one random stream for sampling and one for splitting: Park-Miller with a Bays-Durham
                shuffle table, rounded to single precision. Forests with the same seed and different ntree have the
                same in-bag samples, but different splits.
sampling        Draws each tree's in-bag sample, with or without replacement and case weights.
growing         Trees grow depth first, left child first.
splitting       A node is a leaf if it has fewer than 2 * nodesize members, is at depth nodedepth, has no event, or has
                only events of one cause whose times have a variance of at most 1e-9. A feature that is constant in a
                node counts toward mtry, and is not drawn in that node's descendants. Cuts are observed values, not
                midpoints, and x <= cut goes left. A later cut or feature must score more than 1e-9 higher to win.
factor_splits   All subsets of the node's levels are tried if nsplit allows, and otherwise random subsets. A level that
                is absent from the node goes right.
rules           logrank is the standardised log-rank statistic. logrankCR (Gray's test) is a signed sum over causes, in
                which a row with a competing event stays at risk. bs.gradient separates the gradients of the Brier
                score at the last event time with survival above 0.1. logrankscore is R's non-standard variant.

`workspace`, `partitioning`, `ordering` and `quicksort` hold the shared buffers and array routines.

Terms:

position    The index of a row after sorting the data set by descending time, censored rows first among ties.
member      An in-bag row of a node, stored as its position. A row that was drawn k times is k members.
rank        The index of a value among the sorted distinct values of its feature. Trees are grown on ranks.
key         A member's rank in the feature being evaluated.
cut         The largest rank that goes to the left child.
candidate   A cut of a numeric feature, or a subset of a factor's levels. Each SIMD lane scores one candidate.

Inside a kernel, each array field of a named tuple is a raw pointer, although it is annotated as an array.
"""
