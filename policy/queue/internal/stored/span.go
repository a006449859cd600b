package stored

import (
	"cmp"
	"slices"
	"sort"
)

// Span is the offsets from its first number up to, and without, its second. A list of them is in order.
type Span [2]int64

// Covers reports whether any span has the offset.
func Covers(spans []Span, offset int64) bool {
	at := sort.Search(len(spans), func(i int) bool { return spans[i][1] > offset })
	return at < len(spans) && spans[at][0] <= offset
}

// Merge puts spans in order, and joins those that are at most gap apart. It reuses their memory.
func Merge(spans []Span, gap int64) []Span {
	slices.SortFunc(spans, func(a, b Span) int { return cmp.Compare(a[0], b[0]) })
	merged := spans[:0]
	for _, span := range spans {
		if last := len(merged) - 1; last >= 0 && span[0]-merged[last][1] <= gap {
			merged[last][1] = max(merged[last][1], span[1])
		} else {
			merged = append(merged, span)
		}
	}
	return merged
}

// Clip gives the parts of spans that lie from start up to end.
func Clip(spans []Span, start, end int64) (clipped []Span) {
	for _, span := range spans {
		if span = (Span{max(span[0], start), min(span[1], end)}); span[0] < span[1] {
			clipped = append(clipped, span)
		}
	}
	return clipped
}

// Beyond drops the spans that end at or before an offset.
func Beyond(spans []Span, offset int64) []Span {
	for len(spans) > 0 && spans[0][1] <= offset {
		spans = spans[1:]
	}
	return spans
}

// Length counts the offsets in spans.
func Length(spans []Span) (count int64) {
	for _, span := range spans {
		count += span[1] - span[0]
	}
	return count
}
