package copies

import (
	"cmp"
	"maps"
	"slices"

	"penstock/internal/kafka"
	"penstock/internal/setting"
)

// Copy says that Topic holds records of Source. Either may be a glob.
type Copy struct{ Topic, Source setting.Pattern }

// Of pairs each of the topics with each of the sources.
func Of[T, S ~string](topics []T, sources ...S) (copies []Copy) {
	for _, topic := range topics {
		for _, source := range sources {
			copies = append(copies, Copy{setting.Pattern(topic), setting.Pattern(source)})
		}
	}
	return copies
}

// lineage says which topics are copies of which. It is never changed.
type lineage struct {
	byName map[string][]setting.Pattern
	byGlob []Copy
	// matches has the topics that each glob among the sources stands for, once they have been listed.
	matches map[setting.Pattern][]string
}

func newLineage(copies []Copy) *lineage {
	slices.SortFunc(copies, func(a, b Copy) int { return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Source, b.Source)) })
	l := &lineage{byName: map[string][]setting.Pattern{}, matches: map[setting.Pattern][]string{}}
	for _, c := range slices.Compact(copies) {
		if c.Topic.IsGlob() {
			l.byGlob = append(l.byGlob, c)
		} else {
			l.byName[string(c.Topic)] = append(l.byName[string(c.Topic)], c.Source)
		}
	}
	return l
}

func (l *lineage) empty() bool { return len(l.byName)+len(l.byGlob) == 0 }

// isCopy runs for every topic of every fetch, so it does not allocate.
func (l *lineage) isCopy(topic string) bool {
	return l.byName[topic] != nil || slices.ContainsFunc(l.byGlob, func(c Copy) bool { return globCovers(c.Topic, topic) })
}

// globCovers leaves out the topics of Kafka and of Penstock, which nothing reads or writes by a glob.
func globCovers(glob setting.Pattern, topic string) bool {
	return glob.Match(topic) && !kafka.IsReserved(topic)
}

func anyCovers(globs []setting.Pattern, topic string) bool {
	return slices.ContainsFunc(globs, func(glob setting.Pattern) bool { return globCovers(glob, topic) })
}

func (l *lineage) sourcePatterns(topic string) []setting.Pattern {
	patterns := slices.Clip(l.byName[topic])
	for _, c := range l.byGlob {
		if globCovers(c.Topic, topic) {
			patterns = append(patterns, c.Source)
		}
	}
	return patterns
}

// SourcesOf is for a filters.Book that no Guard keeps up to date.
func SourcesOf(copies []Copy) func(setting.Pattern) []setting.Pattern {
	return newLineage(copies).overlappingSources
}

// overlappingSources gives the direct sources of a topic, or of all that a glob may stand for.
func (l *lineage) overlappingSources(topic setting.Pattern) (sources []setting.Pattern) {
	if !topic.IsGlob() {
		return l.sourcePatterns(string(topic))
	}
	for name, patterns := range l.byName {
		if globCovers(topic, name) {
			sources = append(sources, patterns...)
		}
	}
	for _, c := range l.byGlob {
		if c.Topic.Overlaps(topic) {
			sources = append(sources, c.Source)
		}
	}
	slices.Sort(sources)
	return slices.Compact(sources)
}

// sourceGlobs lists the globs that need matches.
func (l *lineage) sourceGlobs() []setting.Pattern {
	patterns := slices.Concat(slices.Collect(maps.Values(l.byName))...)
	for _, c := range l.byGlob {
		patterns = append(patterns, c.Source)
	}
	patterns = slices.DeleteFunc(patterns, func(p setting.Pattern) bool { return !p.IsGlob() })
	slices.Sort(patterns)
	return slices.Compact(patterns)
}

// matchGlobs finds the sources among a cluster's topics. A glob reads no topic that the proxy owns.
func matchGlobs(globs []setting.Pattern, topics []kafka.Topic, owned func(string) bool) map[setting.Pattern][]string {
	matches := map[setting.Pattern][]string{}
	for _, glob := range globs {
		var names []string
		for _, topic := range topics {
			if globCovers(glob, topic.Name) && !owned(topic.Name) {
				names = append(names, topic.Name)
			}
		}
		slices.Sort(names)
		matches[glob] = names
	}
	return matches
}

// sources lists a topic's sources, and theirs in turn, along the steps that follow accepts.
// listed is false while the matches of a glob on the way are not known.
func (l *lineage) sources(topic string, follow func(topic, source string) bool) (sources []string, listed bool) {
	reached, seen := []string{topic}, map[string]bool{topic: true}
	for i := 0; i < len(reached); i++ {
		for _, pattern := range l.sourcePatterns(reached[i]) {
			names := []string{string(pattern)}
			if pattern.IsGlob() {
				if names, listed = l.matches[pattern]; !listed {
					return nil, false
				}
			}
			for _, source := range names {
				if source != reached[i] && follow(reached[i], source) && !seen[source] {
					reached, seen[source] = append(reached, source), true
				}
			}
		}
	}
	return reached[1:], true
}

func everyStep(_, _ string) bool { return true }
