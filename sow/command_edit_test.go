package sow

import (
	"fmt"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"penstock/sow/internal/define"
)

func TestEachJoinFlagTakesTheKeysAndTheFieldThatFollowIt(t *testing.T) {
	for flags, want := range map[string]string{
		"--join-as c --join-key /c --join customers":                                                      "[{customers [/c] c}]",
		"--join customers --join-key /c --join-as c --join stock --join-key /a --join-key /b --join-as s": "[{customers [/c] c} {stock [/a /b] s}]",
	} {
		var joins define.JoinDefinitions
		command := new(cobra.Command)
		addJoinFlags(command, &joins)
		if err := command.ParseFlags(strings.Fields(flags)); err != nil || fmt.Sprint(joins) != want {
			t.Errorf("%s gave %v, %v", flags, joins, err)
		}
	}
}
