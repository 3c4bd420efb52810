package main

import (
	"errors"
	"math"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/pgratchet/pgratchet/identity"
	"github.com/pgratchet/pgratchet/internal/fault"
)

// No error in this file repeats a value. One that is wrong may be a connection
// string that went astray, with its password.

func envName(flag string) string {
	return "PGRATCHET_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

func envIsTrue(flag string) bool {
	value, err := strconv.ParseBool(os.Getenv(envName(flag)))
	return err == nil && value
}

// settleFlags fills the flags that were not given from the environment, and checks them all.
func settleFlags(flags *pflag.FlagSet) (err error) {
	flags.VisitAll(func(flag *pflag.Flag) {
		switch {
		case err != nil || flag.Name == "help":
		case flag.Changed:
			err = checkValue(flag, "--"+flag.Name)
		default:
			err = readEnv(flag)
		}
	})
	return err
}

// readEnv sets a flag from its variable, unless that is empty. A repeatable flag takes a value a line.
func readEnv(flag *pflag.Flag) error {
	name := envName(flag.Name)
	text := os.Getenv(name)
	if text == "" {
		return nil
	}
	values := []string{text}
	if _, repeatable := flag.Value.(pflag.SliceValue); repeatable {
		values = strings.FieldsFunc(text, func(r rune) bool { return r == '\n' })
	}
	for _, value := range values {
		if err := flag.Value.Set(value); err != nil {
			return badValue(flag, name, err)
		}
	}
	return checkValue(flag, name)
}

// strayConninfo matches a connection string, also one whose flag was swallowed by another that lacked a value.
var strayConninfo = regexp.MustCompile(`(?s)^\s*(--\w+=)?(postgres(ql)?://|(\w+\s*=.*)?password\s*=)`)

// checkValue refuses what the library would quote back, and what it would take
// for "use the default": drop --name "$UNSET" must not drop the default stream.
func checkValue(flag *pflag.Flag, field string) error {
	if flag.Name == "source" || flag.Name == "target" {
		return nil
	}
	values := []string{flag.Value.String()}
	if list, repeatable := flag.Value.(pflag.SliceValue); repeatable {
		values = list.GetSlice()
	}
	switch kind := flag.Value.Type(); {
	case slices.ContainsFunc(values, strayConninfo.MatchString):
		return fault.Usage(field, "its value looks like a connection string, which belongs in --source or --target")
	case strings.HasPrefix(kind, "string") && slices.Contains(values, ""):
		return fault.Usage(field, "it must not be empty")
	case kind == "int" && values[0] == "0", kind == "duration" && values[0] == "0s", kind == "size" && values[0] == "":
		return fault.Usage(field, "it must be more than zero")
	}
	return nil
}

// flagError restates an error of pflag's.
func flagError(cmd *cobra.Command, err error) error {
	if e, ok := errors.AsType[*pflag.InvalidValueError](err); ok {
		return badValue(e.GetFlag(), "--"+e.GetFlag().Name, e.Unwrap())
	}
	if e, ok := errors.AsType[*pflag.ValueRequiredError](err); ok {
		return fault.Usage("--"+e.GetFlag().Name, "it needs a value")
	}
	if e, ok := errors.AsType[*pflag.NotExistError](err); ok && e.GetSpecifiedShortnames() == "" && plainWord.MatchString(e.GetSpecifiedName()) {
		return fault.Usage("flag", "%s has no --%s", cmd.Name(), e.GetSpecifiedName())
	}
	return fault.Usage("flag", "write each as --flag value or --flag=value, with two hyphens")
}

func badValue(flag *pflag.Flag, field string, err error) error {
	switch flag.Value.Type() {
	case "bool":
		return fault.Usage(field, "expected true or false")
	case "int":
		return fault.Usage(field, "expected a whole number")
	case "duration":
		return fault.Usage(field, "expected a duration, such as 30s, 5m or 1h")
	}
	return fault.Usage(field, "%v", err) // from one of the types below
}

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
