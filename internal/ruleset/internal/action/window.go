package action

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	_ "time/tzdata" // the static binary may run where there are no zone files

	"penstock/internal/expr"
	"penstock/internal/setting"
)

// TimeWindow lets a ruleset hit only for a record whose time is recent enough,
// or lies within certain hours and weekdays.
type TimeWindow struct {
	// Time is an expression.
	Time     string        `yaml:"time"`
	Layout   string        `yaml:"layout"`
	Zone     string        `yaml:"zone"`
	MaxAge   time.Duration `yaml:"max_age"`
	Hours    string        `yaml:"hours"`
	Weekdays []string      `yaml:"weekdays"`
}

type window struct {
	TimeWindow
	time  *expr.Expr
	reads expr.Reads
	zone  *time.Location
	// from and to are times of day. If they are equal, every hour is active.
	from, to time.Duration
	days     []time.Weekday
}

func (c *TimeWindow) compile(Env) (_ Action, _ bool, err error) {
	w := &window{TimeWindow: *c}
	if w.Layout = cmp.Or(c.Layout, "rfc3339"); c.Time == "" {
		w.Time, w.Layout = "TIMESTAMP()", "unix_ms"
	}
	if w.time, err = expr.Compile(w.Time); err != nil {
		return nil, false, setting.Under(err, "time")
	}
	w.reads = expr.ReadsOf(w.time)
	if w.zone, err = time.LoadLocation(c.Zone); err != nil || c.Zone == "Local" {
		return nil, false, setting.Invalid("zone", "%q is not a zone; use a name such as Europe/Stockholm", c.Zone)
	}
	switch {
	case !slices.Contains([]string{"rfc3339", "unix", "unix_ms"}, w.Layout) && !strings.Contains(w.Layout, "06"):
		return nil, false, setting.Invalid("layout", "use rfc3339, unix, unix_ms, or the time 2006-01-02 15:04:05 as your records would spell it")
	case c.MaxAge < 0 || c.MaxAge == 0 && c.Hours == "" && len(c.Weekdays) == 0:
		return nil, false, setting.Invalid("max_age", "give a max_age of more than zero, hours or weekdays")
	}
	return w.apply, false, cmp.Or(w.readHours(), w.readWeekdays())
}

func (w *window) readHours() error {
	if w.Hours == "" {
		return nil
	}
	from, to, _ := strings.Cut(strings.NewReplacer(" ", "", "–", "-", "24:00", "00:00").Replace(w.Hours), "-")
	begin, beginErr := time.Parse("15:04", from)
	end, endErr := time.Parse("15:04", to)
	if beginErr != nil || endErr != nil {
		return setting.Invalid("hours", "%q is not two times of day, such as 09:00-17:00 or 22:00-06:00", w.Hours)
	}
	w.from, w.to = timeOfDay(begin), timeOfDay(end)
	return nil
}

func (w *window) readWeekdays() error {
	for _, name := range w.Weekdays {
		before := len(w.days)
		for day := range time.Weekday(7) {
			if strings.EqualFold(name, day.String()) || strings.EqualFold(name, day.String()[:3]) {
				w.days = append(w.days, day)
			}
		}
		if len(w.days) == before {
			return setting.Invalid("weekdays", "%q is not a weekday; use names such as mon or Monday", name)
		}
	}
	return nil
}

func timeOfDay(at time.Time) time.Duration {
	hour, minute, second := at.Clock()
	return time.Duration(hour*3600+minute*60+second) * time.Second
}

func (w *window) apply(ctx context.Context, work *Work) error {
	record, err := work.Read(ctx, w.reads)
	if err != nil {
		return err
	}
	text, _ := w.time.Eval(record).Text()
	at, err := w.parse(text)
	switch {
	case err != nil:
		return fmt.Errorf("%s gives %.100q, which is not a time in the layout %s", w.Time, text, w.Layout)
	case w.MaxAge > 0 && work.Now.Sub(at) >= w.MaxAge, !w.active(at.In(w.zone)):
		return ErrMiss
	}
	return nil
}

func (w *window) parse(text string) (time.Time, error) {
	switch w.Layout {
	case "rfc3339":
		return time.Parse(time.RFC3339Nano, text)
	case "unix", "unix_ms":
		number, err := strconv.ParseFloat(text, 64)
		if w.Layout == "unix" {
			number *= 1000
		}
		if err == nil && !(number > -1e15 && number < 1e15) {
			err = strconv.ErrRange
		}
		return time.UnixMilli(int64(number)), err
	}
	return time.ParseInLocation(w.Layout, text, w.zone)
}

// active counts the hours after midnight to the day on which the window opened.
func (w *window) active(at time.Time) bool {
	clock, day := timeOfDay(at), at.Weekday()
	switch {
	case w.from < w.to && (clock < w.from || clock >= w.to), w.from > w.to && clock >= w.to && clock < w.from:
		return false
	case w.from >= w.to && clock < w.from:
		day = (day + 6) % 7
	}
	return w.days == nil || slices.Contains(w.days, day)
}
