"""PromQL that both dashboards use. It is right for a run on one host or on several."""

from .layout import Variable

RUN = "run, run_id"
STATES = {
    1: ("running", "green"),
    2: ("finished", "blue"),
    3: ("failed", "red"),
    4: ("vanished", "orange"),
}
TARGET_VARIABLES = [
    Variable("job", "label_values(rl_run_info, job)", many=True),
    Variable("instance", 'label_values(rl_run_info{job=~"$job"}, instance)', many=True),
]
TARGETS = 'job=~"$job", instance=~"$instance"'


class Queries:
    def __init__(self, runs: str, by: str = RUN) -> None:
        """`runs` selects the runs, and `by` is the labels that tell them apart."""
        self._selector = f"{TARGETS}, {runs}"
        self._by = by

    def of(self, metric: str, *matchers: str) -> str:
        return f"{metric}{{{', '.join([self._selector, *matchers])}}}"

    def rate(self, metric: str, *matchers: str, over: str = "$__rate_interval") -> str:
        return f"rate({self.of(metric, *matchers)}[{over}])"

    def per_run(self, operation: str, series: str, *labels: str) -> str:
        return f"{operation} by ({', '.join([self._by, *labels])}) ({series})"

    def step(self) -> str:
        return self.per_run("sum", self.of("rl_global_step"))

    def step_rate(self) -> str:
        return self.per_run("sum", self.rate("rl_steps_total"))

    def recent(self, metric: str, group: str, *matchers: str) -> str:
        """A figure of the recent episodes, with each host weighted by its episodes."""
        # The small addend keeps the figure on screen while no episode ends.
        weight = f"({self.rate('rl_episodes_total', group)} + 1e-9)"
        figure = self.of(metric, group, *matchers)
        top = self.per_run("sum", f"{figure} * ignoring (percentile) {weight}", "group")
        bottom = self.per_run("sum", f"{weight} and ignoring (percentile) {figure}", "group")
        return f"{top} / {bottom}"

    def mean_reward(self, group: str) -> str:
        """Of all the finite rewards in each interval."""
        sums = [self.rate(f"rl_reward_{sign}_total", group) for sign in ("positive", "negative")]
        count = self.rate("rl_episode_reward_bucket", group, 'le="+Inf"')
        top = self.per_run("sum", " - ".join(sums), "group")
        return f"{top} / ({self.per_run('sum', count, 'group')} > 0)"

    def headroom(self) -> str:
        free = f"{self.of('rl_memory_limit_bytes')} - {self.of('rl_memory_used_bytes')}"
        return self.per_run("min", free)

    def gpu_use(self) -> str:
        """From the once-a-second samples, since a gauge would alias with collect and learn."""
        total, count = (
            self.rate(f"rl_gpu_sampled_utilization_ratio_{p}") for p in ("sum", "count")
        )
        return f"({total} / ({count} > 0)) or {self.of('rl_gpu_utilization_ratio')}"

    def last_seen(self, metric: str, *matchers: str) -> str:
        """The last value in the time range, on each host of the run's latest attempt."""
        attempt = f"last_over_time({self.of('rl_run_attempt')}[$__range])"
        latest = f"{attempt} == on ({RUN}) group_left () max by ({RUN}) ({attempt})"
        value = f"last_over_time({self.of(metric, *matchers)}[$__range])"
        return f"({value} and on (job, instance, {RUN}) ({latest}))"

    def state(self) -> str:
        """A key of STATES: that of the host that is worst off."""
        running, finished, failed = (
            "(" + self.last_seen("rl_run_state", f'state="{state}"') + " == 1)"
            for state in ("running", "finished", "failed")
        )
        vanished = f"{running} unless on (job, instance, {RUN}) {self.of('rl_run_attempt')}"
        by_priority = (f"3 * {failed}", f"4 * ({vanished})", f"1 * {running}", f"2 * {finished}")
        return " or ".join(self.per_run("max", state) for state in by_priority)

    def on_host(self, series: str) -> str:
        """Adds the label `host`."""
        key = f"job, instance, {RUN}"
        info = f"max by ({key}, host) ({self.of('rl_run_info')})"
        return f"({series}) * on ({key}) group_left (host) {info}"

    def per_host(self, series: str, *labels: str, operation: str = "max") -> str:
        """One series a host, however many runs on it report the same hardware."""
        return f"{operation} by ({', '.join(['host', *labels])}) ({self.on_host(series)})"
