"""Signing in, revoked tokens, requests from other sites, and a restart of the server."""

import shutil

import grpc
import pytest
import urllib3
from browser import (
    add_server_path,
    get_button,
    open_checked_page,
    open_section,
    search_for_cup,
    sign_in,
    start_dataset_audit,
)
from playwright.sync_api import expect

from passerby.services.gateway.tokens import TokenRegistry
from passerby.v1 import audit_pb2, index_pb2
from scenes import CAT, save_image
from synthetic_datasets import write_figures


def write_photos(directory, count):
    """Write `count` distinct photos of a cat to `directory`, and return it."""
    for index in range(count):
        save_image(directory / f"{index}.png", CAT[:, index:])
    return directory


def test_an_invalid_token_is_rejected_and_a_role_sees_only_its_sections(signed_out_page, server):
    page = signed_out_page
    sign_in(page, "guess")
    expect(page.locator("#sign-in")).to_contain_text("unknown or has been revoked")
    expect(page.locator("main")).not_to_contain_text("rocket.jpg")

    sign_in(page, TokenRegistry(server.store).add_token("cy", ["audit"]))
    expect(page.locator("nav a:visible")).to_have_text(["Oversight"])
    expect(page.get_by_role("heading", name="Query log", exact=True)).to_be_visible()
    get_button(page, "Sign out").click()
    expect(page.locator("#sign-in")).to_be_visible()


def test_other_origins_other_hosts_and_missing_roles_are_rejected(server):
    def get_status(method="Search/GetOverview", token=server.token, **headers):
        headers["authorization"] = f"Bearer {token}"
        return urllib3.request("POST", f"{server.page}/api/{method}", json={}, headers=headers).status

    assert get_status() == 200
    assert get_status(origin=server.page) == 200
    assert get_status(origin="http://localhost:1") == 403
    assert get_status(origin="null") == 403
    assert get_status(host="example.org") == 403
    assert get_status(token="") == 401
    assert get_status("Index/Upload", token="") == 401
    assert get_status("image-preview", token="") == 401
    tokens = TokenRegistry(server.store)
    search_token = tokens.add_token("di", ["search"])
    assert get_status("Search/ForgetSources", search_token) == 403
    assert get_status("Index/ListFolder", search_token) == 403
    assert get_status("image-preview", search_token) == 400
    assert get_status("image-preview", tokens.add_token("ed", ["index"])) == 403
    assert "default-src 'none'" in urllib3.request("GET", server.page).headers["content-security-policy"]


def test_revoking_a_token_clears_its_idle_page(signed_out_page, server):
    page = signed_out_page
    tokens = TokenRegistry(server.store)
    token = tokens.add_token("leaver", ["search"])
    sign_in(page, token)
    search_for_cup(page)
    page.get_by_role("checkbox").first.check()
    tokens.revoke_token("leaver")
    expect(page.locator("#sign-in")).to_contain_text("has been revoked")
    expect(page.locator(".hit")).to_have_count(0)
    remaining_text = page.url + page.content() + page.evaluate("JSON.stringify(sessionStorage)")
    assert "coffee" not in remaining_text
    assert token not in remaining_text


def test_revoking_a_token_ends_its_job_and_audit_streams(server, shared_directory):
    tokens = TokenRegistry(server.store)
    metadata = [("authorization", f"Bearer {tokens.add_token('watcher', ['index', 'audit'])}")]
    photos = write_photos(shared_directory / "watched", 50)
    dataset = write_figures(shared_directory / "watched-figures", 2, 2)
    job = server.index.IndexPaths(index_pb2.IndexPathsRequest(paths=[str(photos)]), metadata=metadata)
    audit = server.audit.StartAudit(
        audit_pb2.StartAuditRequest(dataset={"path": str(dataset)}), metadata=metadata
    )
    job_request = index_pb2.JobRequest(id=job.id)
    audit_request = audit_pb2.AuditRequest(id=audit.id)
    try:
        streams = [
            server.index.WatchJob(job_request, metadata=metadata),
            server.audit.WatchAudit(audit_request, metadata=metadata),
        ]
        for stream in streams:
            next(stream)
        tokens.revoke_token("watcher")
        for stream in streams:
            with pytest.raises(grpc.RpcError):
                list(stream)
            assert stream.code() == grpc.StatusCode.UNAUTHENTICATED
    finally:
        server.index.CancelJob(job_request, metadata=server.metadata)
        server.audit.DeleteAudit(audit_request, metadata=server.metadata)
        shutil.rmtree(photos)


def test_job_and_audit_cards_reconnect_after_a_restart(page, browser, server, shared_directory, footage):
    photos = write_photos(shared_directory / "restarted", 50)
    with open_checked_page(browser, server.page) as audit_page:
        sign_in(audit_page, TokenRegistry(server.store).add_token("restarter", ["audit"]))
        open_section(page, "Sources")
        add_server_path(page, photos)
        job_card = page.locator("#jobs > li", has_text=str(photos))
        expect(job_card).to_contain_text("Indexing")
        start_dataset_audit(audit_page, write_figures(shared_directory / "restarted-figures", 2, 2))
        audit_card = audit_page.locator("#audits li", has_text="by restarter")
        expect(get_button(audit_card, "Cancel")).to_be_visible()

        with server.stop_temporarily():
            for card in (job_card, audit_card):
                expect(card).to_contain_text("Reconnecting")
            expect(page.locator("#offline")).to_be_visible()
            # Copies of an indexed file are skipped, so the resumed job ends sooner.
            for path in photos.iterdir():
                shutil.copy(footage / "rocket.jpg", path)

        expect(job_card).to_contain_text("Finished")
        expect(page.locator("#offline")).to_be_hidden()
        expect(get_button(audit_card, "Read report")).to_be_visible()
