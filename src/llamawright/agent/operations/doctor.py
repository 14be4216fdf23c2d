"""Looking any machine over. It changes nothing, and leaves nothing behind."""

from contextlib import suppress
from pathlib import Path

from ..doctor import faults, patient
from ..doctor.findings import Diagnosis
from ..doctor.installations import of_installation
from ..errors import Failure, as_failure
from ..hardware.gpu import driver_complaint
from ..hardware.software import driver_awaiting_reboot
from ..host import Host
from ..layout import SYSTEM_FOLDER, Layout, user_data_folder


def diagnose(host: Host) -> Diagnosis:
    facts, found, patients = host.facts, Diagnosis(), []
    found.findings += faults.hidden_by_the_hypervisor(facts.cpu)
    found.findings += faults.broken_driver(facts, driver_complaint(), driver_awaiting_reboot())
    for process in patient.candidates():
        with suppress(ProcessLookupError):  # it has just ended
            patients.append(patient.examine(process, facts.gpus))
    for each in patients:
        found.servers.append(each.title)
        found.findings += (faults_found := faults.of_server(each, facts))
        if not faults.features_used(each, facts.cpu) and not any(f.id == "foreign-build" for f in faults_found):
            why = "it did not report them" if each.report else "it is in a container, or another user's"
            found.unchecked.append(f"The CPU features of {each.title}: {why}.")
        if not each.address_is_known:
            found.unchecked.append(f"Who can reach {each.title}: it is in a container, or another user's.")
    roots = [root for each in patients if each.build for root in Path(each.process.program).parents[3:4]]
    roots += [host.layout.root, *SYSTEM_FOLDER.glob("*"), *user_data_folder().glob("hosts/*")]
    for root in dict.fromkeys(roots):
        try:
            found.findings += of_installation(Layout(root))
        except (Failure, OSError) as error:
            found.unchecked.append(f"The timers of {root}: {as_failure(error).cause}")
    found.sort()
    return found
