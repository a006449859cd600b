package leasing

import (
	"penstock/internal/control"
	"penstock/policy/lease/internal/stored"
)

// CommandBytes keeps a command well below the control log's limit.
const CommandBytes = 128 << 10

// edit changes one lease, if it is still as it was at a log position. An empty
// lease is deleted.
type edit struct {
	resource stored.Resource
	position int64
	lease    stored.Lease
	// before is the lease that the edit ends, if it ends one.
	before *stored.Lease
}

// starts reports whether the edit begins a new lease.
func (e *edit) starts() bool { return !e.lease.Free && e.lease.Generation == 0 }

// ending returns the edit that applies end to a lease.
func ending(resource stored.Resource, position int64, lease *stored.Lease, end func(*stored.Lease)) edit {
	e := edit{resource: resource, position: position, lease: *lease, before: lease}
	end(&e.lease)
	return e
}

// pack turns as many of the first edits as fit into one atomic command, and
// says how many those were.
func pack(edits []edit) (command control.Command, count int) {
	for size := 0; count < len(edits); count++ {
		e := edits[count]
		key, value := e.resource.Key(), e.lease.Encode()
		if size += 2*len(key) + 32 + storedSize(value); size > CommandBytes && count > 0 {
			break
		}
		command.If = append(command.If, control.Condition{Key: key, Generation: e.position})
		if e.lease.Empty() {
			command.Delete = append(command.Delete, key)
		} else {
			command.Put = append(command.Put, control.Put{Key: key, Value: value})
		}
	}
	return command, count
}

// storedSize allows for the escapes that the control log adds.
func storedSize(value string) int {
	size := len(value)
	for i := range len(value) {
		if c := value[i]; c == '"' || c == '\\' || c == '%' {
			size += 2
		}
	}
	return size
}
