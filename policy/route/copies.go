package route

import (
	"penstock/internal/gate/copies"
	"penstock/internal/setting"
)

// Copies lists the topics that hold records of the routes' sources.
func (c Config) Copies() (all []copies.Copy) {
	for i := range c {
		all = append(all, copies.Of(append(c[i].Topics(), setting.Pattern(c[i].ErrorsTopic())), c[i].Source)...)
	}
	return all
}
