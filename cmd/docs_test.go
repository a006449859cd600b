package cmd

import (
	"cmp"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// shownCommands gives the arguments of each penstock command in a page's shell blocks.
func shownCommands(page string) (commands [][]string) {
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(page, -1) {
		script := strings.ReplaceAll(block[1], "\\\n", " ")
		for _, line := range regexp.MustCompile(`(?m)(?:^|\| )(?:bin/)?penstock (.*)`).FindAllStringSubmatch(script, -1) {
			var args []string
			for _, word := range regexp.MustCompile(`'[^']*'|"[^"]*"|\S+`).FindAllString(line[1], -1) {
				if strings.ContainsAny(word[:1], "#<>|&") {
					break
				}
				args = append(args, strings.Trim(word, `'"`))
			}
			commands = append(commands, args)
		}
	}
	return commands
}

func TestEveryCommandInTheDocsIsValidUsage(t *testing.T) {
	pages, _ := filepath.Glob("../docs/*.md") // the pattern is well formed
	count := 0
	for _, page := range append(pages, "../README.md") {
		for _, args := range shownCommands(readFile(t, page)) {
			count++
			command, rest, err := newRootCommand(builtIn(t)).Find(args)
			if err == nil {
				err = command.ParseFlags(rest)
			}
			err = cmp.Or(err, command.ValidateArgs(command.Flags().Args()), command.ValidateRequiredFlags(), command.ValidateFlagGroups())
			if err != nil || command.HasSubCommands() {
				t.Errorf("%s shows penstock %q, which is no command or is used wrongly (%v)", page, args, err)
			}
		}
	}
	if count < len(pages) {
		t.Errorf("only %d commands were found", count)
	}
}

func TestTheDocsListEveryCommand(t *testing.T) {
	page := readFile(t, "../docs/commands.md")
	for _, command := range newRootCommand(builtIn(t)).Commands() {
		if !strings.Contains(page, "| `penstock "+command.Name()) {
			t.Errorf("docs/commands.md lacks penstock %s", command.Name())
		}
	}
}
