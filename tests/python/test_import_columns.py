"""Which column `hopstore import` takes for what, and when it asks or warns."""

import pytest
from dataset_support import edge_list, run_import

import hopstore as hs


def imported(folder, *flags, **files):
    outcome = run_import(folder, *flags, **files)
    assert outcome.status == 0, outcome.err
    return hs.open(folder / "out.hop"), outcome.err


def refusal(folder, **files):
    outcome = run_import(folder, **files)
    assert outcome.status == 2
    return outcome.err


@pytest.mark.parametrize("index", ["", '""', "index", "Unnamed: 0"])
def test_a_row_index_beside_an_id_needs_the_flag(tmp_path, index):
    files = {"edges": "0 1\n", "nodes": f"{index},node_id,f\n0,2,.5\n1,0,1.5\n2,1,2.5\n"}
    assert "--id node_id" in refusal(tmp_path, **files)
    ds, err = imported(tmp_path, "--id", "node_id", **files)
    assert (ds.ids.tolist(), ds.x.local().tolist(), err) == ([2, 0, 1], [[0.5], [1.5], [2.5]], "")


def test_a_row_index_beside_distinct_integers_gets_a_warning(tmp_path):
    assert "--id paper" in imported(tmp_path, edges="0 1\n", nodes=",paper\n0,1\n1,0\n")[1]
    assert imported(tmp_path, edges="0 1\n", nodes=",f\n0,.5\n1,1.5\n")[1] == ""


@pytest.mark.parametrize("header", ["index,node_id", ",paper", "fold,nodeId", "id,doc"])
def test_split_ids_are_found_by_name(tmp_path, header):
    split = f"{header},split\n0,2,train\n1,0,test\n"
    ds, _ = imported(tmp_path, edges="0 1\n", nodes="doc,f\n0,5\n1,5\n2,5\n", split=split)
    assert (ds.split["train"].tolist(), ds.split["test"].tolist()) == ([2], [0])


@pytest.mark.parametrize("header", ["", "id,node_id,split\n", "p,q,split\n"])
def test_several_id_columns_in_a_split_are_refused(tmp_path, header):
    split = f"{header}0,1,train\n1,0,test\n"
    assert "one column of node ids" in refusal(tmp_path, edges="0 1\n", split=split)


@pytest.mark.parametrize(
    ("header", "flags", "edge", "warns"),
    [
        ("id,source_user,target_user", [], (1, 2), False),
        ("id,src_idx,dst_idx", [], (1, 2), False),
        ("edge_id,node1,node2", [], (1, 2), False),
        ("head,relation,tail", [], (0, 2), False),
        ("timestamp,source,sink", [], (1, 2), False),
        ("target_paper,source_paper", [], (1, 0), False),
        ("w,tonodeid,FromNodeId", [], (2, 1), False),
        ("source_name,target_name,source_id,target_id", [], (2, 3), False),
        ("user_id,item_id,valid_from,valid_to", [], (0, 1), False),
        ("id_1,id_2", [], (0, 1), False),
        ("index,p,q", [], (1, 2), False),
        ("head,relation,tail", ["--src", "head"], (0, 2), False),
        ("id,p,q", ["--src", "p", "--dst", "q"], (1, 2), False),
        ("id,p,q", ["--src", "p"], (1, 0), True),
        ("id,p,q", [], (0, 1), True),
        ("p,q,start,end", [], (0, 1), True),
        ("tail,relation,head", [], (0, 2), True),
        ("p,q,source_page,target_page", [], (2, 3), True),
    ],
)
def test_edge_ends_are_found_by_name(tmp_path, header, flags, edge, warns):
    row = ",".join(map(str, range(header.count(",") + 1)))
    ds, err = imported(tmp_path, *flags, edges=f"{header}\n{row}\n")
    assert edge_list(ds) == [edge]
    assert "--src and --dst" in err if warns else err == ""


def test_two_equally_good_pairs_are_refused(tmp_path):
    edges = "src_user,dst_user,src_host,dst_host\n1,2,3,4\n"
    assert "Pass --src and --dst" in refusal(tmp_path, edges=edges)


@pytest.mark.parametrize("gap", " \t|")
@pytest.mark.parametrize("last", ["{}", "{'weight': 1, 'color': 'a, b'}", "{'note': \"it's\"}"])
def test_networkx_edge_lists(tmp_path, gap, last):
    rows = [["alice", "bob", "{'weight': 4, 'color': 'red'}"], ["bob", "cy", last]]
    ds, _ = imported(tmp_path, edges="".join(gap.join(row) + "\n" for row in rows))
    assert edge_list(ds) == [("alice", "bob"), ("bob", "cy")]


@pytest.mark.parametrize("ends", ["New York San Jose", "(0, 0) (0, 1)", "1,2,a note"])
def test_networkx_ids_with_spaces_are_refused(tmp_path, ends):
    assert "ids without spaces" in refusal(tmp_path, edges=f"{ends} {{}}\n")


def test_true_and_false_are_features(tmp_path):
    ds, _ = imported(tmp_path, edges="1 2\n", nodes="id,p,q\n1,True,FALSE\n2,false,1\n")
    assert ds.x.local().tolist() == [[1, 0], [0, 1]]
    err = refusal(tmp_path, edges="1 2\n", nodes="id,p\n1,True\n2,\n")
    assert "line 3, column 1" in err


def test_the_first_two_of_several_bare_columns_are_the_ends(tmp_path):
    for edges, flags, last, warns in [
        ("0 1 1\n1 0 0\n1 0 0\n", ["--src", "0", "--dst", "1"], (1, 0), False),
        ("1 2 5\n2 3 5\n3 1 5\n", [], (3, 1), False),
        ("1,A7,1\n2,B8,1\n3,C9,2\n4,A7,2\n", [], ("4", "A7"), False),
        ("ann,likes,bob\nbob,likes,cy\n", [], ("bob", "likes"), True),
        ("ann,likes,bob\nbob,likes,cy\n", ["--dst", "2"], ("bob", "cy"), False),
    ]:
        ds, err = imported(tmp_path, *flags, edges=edges)
        assert edge_list(ds)[-1] == last
        assert ("--dst 1 or --dst 2" in err) == warns


@pytest.mark.parametrize(("sizes", "row"), [("7 6", "{} {}"), ("7 7 6", "{} {} 9")])
def test_a_first_row_that_counts_nodes_and_edges_gets_a_warning(tmp_path, sizes, row):
    edges = "\n".join([sizes, *(row.format(i, i + 1) for i in range(6))])
    assert "--skip 1" in imported(tmp_path, edges=edges)[1]
    for flags, count in ((["--skip", "1"], 6), (["--src", "0"], 7)):
        ds, err = imported(tmp_path, *flags, edges=edges)
        assert (ds.num_edges, err) == (count, "")


def test_later_edge_files_may_have_the_columns_in_another_order(tmp_path):
    for name, text in enumerate(["p,q\n1,2\n", "Q,P\n4,3\n", "5,6\n"]):
        (tmp_path / f"{name}.e").write_text(text)
    ds, err = imported(tmp_path, "--edges", tmp_path / "*.e")
    assert (edge_list(ds), err) == ([(1, 2), (3, 4), (5, 6)], "")


@pytest.mark.parametrize("title", ["", "Exported from R on a Monday\n"])
def test_the_header_of_r_has_no_field_above_the_row_names(tmp_path, title):
    edges = f'{title}"from" "to"\n"1" "ann" "bob"\n"2" "bob" "ann"\n'
    ds, err = imported(tmp_path, edges=edges, nodes='"f","g"\n"bob",1,2.5\n"ann",1,4.5\n')
    assert (edge_list(ds), err) == ([("ann", "bob"), ("bob", "ann")], "")
    assert (ds.ids.tolist(), ds.x.whole().tolist()) == (["bob", "ann"], [[1, 2.5], [1, 4.5]])


def test_a_first_row_that_counts_the_columns_gets_a_warning(tmp_path):
    for files, flag in [
        ({"edges": "0,1\nann,bob\n"}, "--header"),
        ({"edges": "0,1\n350,1033\n"}, "--header"),
        ({"edges": "0,1,2\n1,2,0.5\n"}, "--header"),
        ({"edges": "0 1\n", "features": "0,1,2\n5,6,7\n"}, "--features-header"),
    ]:
        assert f"pandas writes such a header. {flag}" in imported(tmp_path, **files)[1]
        assert "pandas" not in imported(tmp_path, f"--no{flag[1:]}", **files)[1]
    assert imported(tmp_path, edges="0,1,2\n1,2,7\n")[1] == ""


def test_one_column_of_decimal_commas(tmp_path):
    for text, flags, x, warns in [
        ("score\n0,5\n1,5\n", [], [[0.5], [1.5]], False),
        ("0,5\n1,5\n", [], [[0, 5], [1, 5]], True),
        ("0,5\n1,5\n", ["--features-decimal", "comma"], [[0.5], [1.5]], False),
        ("0,5\n1,5\n", ["--features-delimiter", "comma"], [[0, 5], [1, 5]], False),
        ("1,0\n0,1\n", [], [[1, 0], [0, 1]], False),
    ]:
        ds, err = imported(tmp_path, *flags, edges="0 1\n", features=text)
        assert ds.x.whole().tolist() == x
        assert "--features-decimal comma" in err if warns else err == ""


def test_a_title_may_stand_above_any_clear_header(tmp_path):
    for edges, flags in [
        ("Friends of ours\nwho,whom\nann,bob\n", ["--src", "who"]),
        ("Friends\nwho,whom,since\nann,bob,1999\n", ["--src", "0", "--dst", "1"]),
    ]:
        assert edge_list(imported(tmp_path, *flags, edges=edges)[0]) == [("ann", "bob")]
    # Sorting a file moves its header down, and the rows above it are no title.
    outcome = run_import(tmp_path, "--src", "who", edges="ann bob\nwho whom\nzed yan\n")
    assert outcome.status == 2
