package main

import (
	"errors"
	"math"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/pgratchet/pgratchet/identity"
)

// The types of flag that pflag lacks. As in flags.go, no error repeats a value.

// A size is a number of bytes.
type size int64

func (*size) Type() string { return "size" }

func (s *size) String() string {
	if *s == 0 {
		return ""
	}
	return byteCount(int64(*s))
}

func (s *size) Set(text string) error {
	n, err := humanize.ParseBytes(text)
	// humanize drops commas, which would make 15 MB of "1,5MB".
	if err != nil || n > math.MaxInt64 || strings.Contains(text, ",") {
		return errors.New("expected a size, such as 50MB, 1GB or 10MiB")
	}
	*s = size(n)
	return nil
}

// A rate is a number of bytes a second.
type rate int64

func (*rate) Type() string            { return "rate" }
func (r *rate) String() string        { return (*size)(r).String() }
func (r *rate) Set(text string) error { return (*size)(r).Set(strings.TrimSuffix(text, "/s")) }

type lsn identity.LSN

func (*lsn) Type() string { return "LSN" }

func (l *lsn) String() string {
	if *l == 0 {
		return ""
	}
	return identity.LSN(*l).String()
}

func (l *lsn) Set(text string) error {
	parsed, err := identity.ParseLSN(text)
	if err != nil || parsed == 0 {
		return errors.New("expected an LSN, such as 16/B374D848")
	}
	*l = lsn(parsed)
	return nil
}

// A choice is one of a few words.
type choice struct {
	value   *string
	allowed []string
}

func (c choice) Type() string   { return strings.Join(c.allowed, "|") }
func (c choice) String() string { return *c.value }

func (c choice) Set(text string) error {
	if !slices.Contains(c.allowed, text) {
		return errors.New("expected one of " + strings.Join(c.allowed, ", "))
	}
	*c.value = text
	return nil
}

func choiceFlag(cmd *cobra.Command, value *string, name, fallback, usage string, allowed ...string) {
	*value = fallback
	cmd.Flags().Var(choice{value, allowed}, name, usage)
	// This fails only for a flag that is missing or defined twice.
	_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(allowed, cobra.ShellCompDirectiveNoFileComp))
}
