package query

import (
	"context"

	"penstock/internal/expr"
	"penstock/sow/internal/failure"
)

// MatchNames gives the names that a caller's regular expression matches, in turns like any other of its work.
func (l *Limits) MatchNames(ctx context.Context, source string, names []string) (matching []string, _ error) {
	pattern, err := expr.CompilePattern(source)
	if err != nil {
		return nil, &failure.Parameter{Parameter: "tables", Err: err}
	}
	turns := l.NewTurns(ctx)
	defer turns.Release()
	for _, name := range names {
		if err := turns.acquire(); err != nil {
			return nil, err
		}
		if pattern.MatchString(name) {
			matching = append(matching, name)
		}
	}
	return matching, nil
}
