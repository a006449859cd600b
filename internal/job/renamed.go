package job

import "context"

// Old names, until their users have moved.

func Outliving(job context.Context) (context.Context, func()) { return WithGracePeriod(job) }

func (o *Ownership) InTurn(life context.Context, step func(context.Context) error) error {
	return o.WithCoordinatorSlot(life, step)
}
