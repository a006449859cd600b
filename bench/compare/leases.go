//go:build linux

package main

import (
	"context"
	"encoding/json"
	"fmt"
)

// checkLeases proves that so many partitions are held.
func (s *testbed) checkLeases(ctx context.Context, want int) error {
	body, err := s.admin.Get(ctx, "/v1/leases")
	if err != nil {
		return err
	}
	var list struct {
		Leases []struct {
			State string
		}
	}
	if err := json.Unmarshal(body, &list); err != nil {
		return fmt.Errorf("GET /v1/leases: %w", err)
	}
	held := 0
	for _, lease := range list.Leases {
		if lease.State == "held" {
			held++
		}
	}
	if held != want {
		return fmt.Errorf("%d partitions are leased, and not %d", held, want)
	}
	return nil
}
