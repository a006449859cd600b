//go:build linux

package lab

import (
	"crypto/rand"
	"errors"
	"fmt"
	"log"
	"strings"

	"penstock/bench/internal/figure"
)

// NewID returns a word that tells one trial's topics and groups from all others.
func NewID() string { return "b" + strings.ToLower(rand.Text()[:8]) }

// Report measures each row and prints the page. It goes on after a row has failed, so that one fault does not cost
// the other rows' figures. A comparison's name is added to its row's.
func Report[Row fmt.Stringer](machine *Machine, rounds int, rows []Row, measure func(Row) ([]figure.Comparison, error)) (failures error) {
	var found []figure.Comparison
	for _, row := range rows {
		comparisons, err := measure(row)
		if err != nil {
			log.Printf("%s failed", row)
			failures = errors.Join(failures, fmt.Errorf("%s: %w", row, err))
			continue
		}
		for _, c := range comparisons {
			c.Name = row.String() + c.Name
			log.Print(c)
			found = append(found, c)
		}
	}
	_, err := fmt.Print(figure.Page(machine, rounds, found))
	return errors.Join(failures, err)
}
