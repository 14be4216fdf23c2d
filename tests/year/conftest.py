from collections import Counter


def pytest_terminal_summary(terminalreporter):
    """Count what happened in the years that passed, to show that they were not idle."""
    reports = terminalreporter.getreports("passed")
    years = [value for report in reports for name, value in report.user_properties if name == "year"]
    if not years:
        return
    terminalreporter.section(f"{len(years)} simulated years")
    for subject in ("events", "verdicts"):
        counts = sum((Counter(year[subject]) for year in years), Counter())
        listing = ", ".join(f"{name} {count}" for name, count in counts.most_common())
        terminalreporter.write_line(f"{counts.total()} {subject}: {listing}")
