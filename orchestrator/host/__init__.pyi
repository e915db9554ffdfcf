from .alerts import (
    deliver_outbox as deliver_outbox,
    ping_switch as ping_switch,
    post_alert as post_alert,
    send_alert_now as send_alert_now,
    waiting_alerts as waiting_alerts,
)
from .console import (
    CODE_SECONDS as CODE_SECONDS,
    console_locked as console_locked,
    dismiss_server as dismiss_server,
    has_unused_code as has_unused_code,
    is_the_server as is_the_server,
    load_allowed as load_allowed,
    open_console as open_console,
    redeem_code as redeem_code,
    stop_console as stop_console,
)
from .incidents import (
    Fault as Fault,
    Incident as Incident,
    incident_subjects as incident_subjects,
    is_alerted as is_alerted,
    load_incident as load_incident,
    save_incident as save_incident,
    set_alerted as set_alerted,
)
from .page import (
    Address as Address,
    has_visitors as has_visitors,
    load_address as load_address,
    note_visit as note_visit,
    open_page as open_page,
    save_address as save_address,
    server_name as server_name,
)
from .service import (
    choose_service as choose_service,
    install_service as install_service,
    installed_service as installed_service,
    lingering_fix as lingering_fix,
    uninstall_service as uninstall_service,
)
from .supervision import (
    MAX_LOG_BYTES as MAX_LOG_BYTES,
    REPLY_SECONDS as REPLY_SECONDS,
    SERVICE_COMMAND as SERVICE_COMMAND,
    installed_release as installed_release,
    is_leader as is_leader,
    lock_file as lock_file,
    log_file as log_file,
    replace_outdated_supervisor as replace_outdated_supervisor,
    running_release as running_release,
    service_lock_file as service_lock_file,
    supervisor_pid as supervisor_pid,
    taking_over as taking_over,
)
from .variables import load_service_variables as load_service_variables
