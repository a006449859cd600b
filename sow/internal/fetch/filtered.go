package fetch

import (
	"context"
	"errors"

	"penstock/internal/gate/fetches"
	"penstock/internal/gate/filters"
)

func (*reader) Changes(string, int32, *filters.Filter) fetches.Changes { return nil }

func (snapshot) ReadFiltered(context.Context, int64, int) (fetches.Chunk, error) {
	return fetches.Chunk{}, errors.ErrUnsupported
}
