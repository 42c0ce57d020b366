"""Browsing and verifying the query log, and running audits."""

from datetime import date, timedelta

import pytest
from browser import get_button, open_section, sign_in, start_dataset_audit
from playwright.sync_api import expect

import passerby
from passerby.services.gateway.tokens import TokenRegistry
from passerby.v1 import audit_pb2
from synthetic_datasets import write_figures


def test_a_hash_is_accepted_in_upper_case_and_a_mistyped_one_is_no_alarm(page, server):
    with server.open_archive() as archive:
        archive.search(text="a cat")
        newest_hash = archive.verify_log()
    mistyped_hash = ("1" if newest_hash[0] == "0" else "0") + newest_hash[1:]
    open_section(page, "Oversight")
    for anchor, expected_status, expected_text in (
        (newest_hash.upper(), 200, "The log is intact"),
        (newest_hash[:-1], 400, "is not a hash: it must be 64"),
        (mistyped_hash, 400, "seems mistyped"),
        ("0" * 64, 500, "The query log was changed"),
    ):
        page.get_by_label("A hash that you noted").fill(anchor)
        with page.expect_response("**/VerifyLog") as response:
            get_button(page, "Verify the log").click()
        expect(page.locator("#verified")).to_contain_text(expected_text)
        assert response.value.status == expected_status


def test_the_log_is_filtered_by_user_refusal_and_date(page, server):
    with server.open_archive(TokenRegistry(server.store).add_token("filtered", ["search"])) as archive:
        with pytest.raises(passerby.Refused):
            archive.search(text="a man")
        archive.search(text="a cat")
    with server.open_archive() as archive:
        archive.search(text="a cup")
    rows = page.locator("#log tbody tr")
    filters = page.locator("#log-filters")
    open_section(page, "Oversight")
    expect(rows.first).to_contain_text("a cup")

    filters.get_by_label("User").fill("Filtered")
    page.keyboard.press("Enter")
    expect(rows).to_have_count(2)
    filters.get_by_label("Only refusals").check()
    expect(rows).to_have_count(1)
    expect(rows).to_contain_text("a man")

    filters.get_by_label("From").fill(str(date.today() + timedelta(days=1)))
    get_button(filters, "Filter").click()
    expect(page.locator("#log-placeholder")).to_contain_text("No entries")
    filters.get_by_label("From").fill(str(date.today() - timedelta(days=1)))
    filters.get_by_label("To").fill(str(date.today()))
    get_button(filters, "Filter").click()
    expect(rows).to_have_count(1)


def test_an_auditor_browses_for_a_dataset_and_starts_reads_and_deletes_one_audit(
    signed_out_page, server, shared_directory
):
    page = signed_out_page
    dataset = write_figures(shared_directory / "few", 2, 2)
    sign_in(page, TokenRegistry(server.store).add_token("auditor", ["audit"]))
    page.locator("#start-audit [name=path]").fill(f"{shared_directory}/")
    expect(page.locator(f"#paths option[value='{dataset}/']")).to_have_count(1)

    with page.expect_request("**/StartAudit") as request:
        start_dataset_audit(page, dataset, minutes=0)
    assert request.value.post_data_json["minutes"] == 0
    card = page.locator("#audits li", has_text="by auditor")
    get_button(card, "Read report").click()
    report = page.frame_locator("#report iframe")
    expect(report.locator("h1")).to_have_text("This audit cannot tell")
    expect(report.locator("#skipped-checks")).not_to_be_in_viewport()
    report.locator("a[href$='#skipped-checks']").click()
    expect(report.locator("#skipped-checks")).to_be_in_viewport()
    get_button(page.locator("#report"), "Close").click()

    expect(card).to_have_count(1)
    get_button(card, "Delete").click()
    get_button(page.locator("#delete-audit"), "Delete").click()
    expect(card).to_have_count(0)
    audits = server.audit.ListAudits(audit_pb2.ListAuditsRequest(), metadata=server.metadata).audits
    assert "auditor" not in {audit.user for audit in audits}
